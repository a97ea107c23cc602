SELECT pg_catalog.set_config('search_path', '', false);
CREATE FUNCTION public.fastapi_cron_count() RETURNS trigger
    LANGUAGE plpgsql
    AS $$
    BEGIN
        IF TG_OP = 'INSERT' THEN INSERT INTO public.fastapi_cron_counts SELECT space, sum(step), queue, state
            FROM (SELECT space, queue, state, 1 AS step FROM added) AS steps
            WHERE state <> 'running' GROUP BY space, queue, state HAVING sum(step) <> 0;
        ELSIF TG_OP = 'UPDATE' THEN INSERT INTO public.fastapi_cron_counts SELECT space, sum(step), queue, state
            FROM (SELECT space, queue, state, 1 AS step FROM added UNION ALL SELECT space, queue, state, -1 AS step FROM removed) AS steps
            WHERE state <> 'running' GROUP BY space, queue, state HAVING sum(step) <> 0;
        ELSIF TG_OP = 'DELETE' THEN INSERT INTO public.fastapi_cron_counts SELECT space, sum(step), queue, state
            FROM (SELECT space, queue, state, -1 AS step FROM removed) AS steps
            WHERE state <> 'running' GROUP BY space, queue, state HAVING sum(step) <> 0;
        ELSE DELETE FROM public.fastapi_cron_counts;
        END IF;
        RETURN NULL;
    END $$;
CREATE TABLE public.fastapi_cron_counts (
    space bigint NOT NULL,
    change bigint NOT NULL,
    queue text NOT NULL COLLATE pg_catalog."C",
    state text NOT NULL COLLATE pg_catalog."C"
)
WITH (autovacuum_vacuum_scale_factor='0', autovacuum_vacuum_threshold='1000');
ALTER TABLE ONLY public.fastapi_cron_counts REPLICA IDENTITY FULL;
CREATE TABLE public.fastapi_cron_records (
    space bigint NOT NULL,
    due bigint NOT NULL,
    name text NOT NULL COLLATE pg_catalog."C",
    version text NOT NULL COLLATE pg_catalog."C",
    lane text NOT NULL COLLATE pg_catalog."C",
    value text NOT NULL
);
CREATE TABLE public.fastapi_cron_runs (
    space bigint NOT NULL,
    due bigint NOT NULL,
    since bigint NOT NULL,
    priority integer NOT NULL,
    id text NOT NULL COLLATE pg_catalog."C",
    state text NOT NULL COLLATE pg_catalog."C",
    token text NOT NULL COLLATE pg_catalog."C",
    run_key text NOT NULL COLLATE pg_catalog."C",
    lane text NOT NULL COLLATE pg_catalog."C",
    job text NOT NULL COLLATE pg_catalog."C",
    queue text NOT NULL COLLATE pg_catalog."C",
    grp text NOT NULL COLLATE pg_catalog."C",
    body text NOT NULL,
    args text NOT NULL
)
WITH (autovacuum_vacuum_scale_factor='0.02', autovacuum_vacuum_threshold='1000');
CREATE TABLE public.fastapi_cron_schema (
    version integer NOT NULL
);
INSERT INTO public.fastapi_cron_counts VALUES (1250053398814868484, 1, 'mail', 'queued');
INSERT INTO public.fastapi_cron_counts VALUES (6874919543183045337, 2, 'default', 'succeeded');
INSERT INTO public.fastapi_cron_counts VALUES (6874919543183045337, 1, 'default', 'queued');
INSERT INTO public.fastapi_cron_counts VALUES (6874919543183045337, 1, 'default', 'failed');
INSERT INTO public.fastapi_cron_counts VALUES (6874919543183045337, 1, 'mail', 'cancelled');
INSERT INTO public.fastapi_cron_counts VALUES (6874919543183045337, 1, 'default', 'succeeded');
INSERT INTO public.fastapi_cron_counts VALUES (6874919543183045337, 2, 'default', 'succeeded');
INSERT INTO public.fastapi_cron_counts VALUES (6874919543183045337, 1, 'default', 'queued');
INSERT INTO public.fastapi_cron_counts VALUES (6874919543183045337, 1, 'default', 'succeeded');
INSERT INTO public.fastapi_cron_counts VALUES (6874919543183045337, 1, 'mail', 'succeeded');
INSERT INTO public.fastapi_cron_counts VALUES (6874919543183045337, 1, 'default', 'queued');
INSERT INTO public.fastapi_cron_counts VALUES (6874919543183045337, -1, 'default', 'queued');
INSERT INTO public.fastapi_cron_counts VALUES (6874919543183045337, 1, 'default', 'succeeded');
INSERT INTO public.fastapi_cron_counts VALUES (6874919543183045337, 1, 'default', 'succeeded');
INSERT INTO public.fastapi_cron_counts VALUES (6874919543183045337, 1, 'default', 'skipped');
INSERT INTO public.fastapi_cron_counts VALUES (6874919543183045337, 1, 'default', 'succeeded');
INSERT INTO public.fastapi_cron_counts VALUES (6874919543183045337, 1, 'default', 'skipped');
INSERT INTO public.fastapi_cron_counts VALUES (6874919543183045337, 1, 'held ✋', 'queued');
INSERT INTO public.fastapi_cron_counts VALUES (6874919543183045337, 1, 'held ✋', 'queued');
INSERT INTO public.fastapi_cron_counts VALUES (6874919543183045337, 1, 'held ✋', 'queued');
INSERT INTO public.fastapi_cron_counts VALUES (6874919543183045337, 1, 'mail', 'queued');
INSERT INTO public.fastapi_cron_counts VALUES (6874919543183045337, 1, 'mail', 'queued');
INSERT INTO public.fastapi_cron_counts VALUES (6874919543183045337, 1, 'mail', 'queued');
INSERT INTO public.fastapi_cron_counts VALUES (6874919543183045337, 1, 'default', 'queued');
INSERT INTO public.fastapi_cron_counts VALUES (6874919543183045337, -1, 'default', 'queued');
INSERT INTO public.fastapi_cron_records VALUES (1250053398814868484, 0, 'inventory/writer-7089-934a1ce0', 'writer-7089-934a1ce0', '', '{"jobs":{"default":["bill","second_try","broken","export","scarce","nightly","capped","halted","stuck","launch"],"mail":["greet"]},"rules":{"{\"kind\":\"cron\",\"expression\":\"0 3 * * *\",\"timezone\":\"Europe/Berlin\"}":["nightly"],"{\"kind\":\"interval\",\"expression\":\"every 1 hour\",\"missed\":\"all\",\"max_executions\":5}":["capped"],"{\"kind\":\"interval\",\"expression\":\"every 1 hour\"}":["halted","stuck"],"{\"kind\":\"timeout\",\"expression\":\"2026-06-01t02:00:00z\"}":["launch"],"{\"kind\":\"cron\",\"expression\":\"0 2 * * *\",\"target\":\"greet\",\"args\":\"{\\\"name\\\":\\\"settings\\\"}\"}":["configured"]},"local":[]}');
INSERT INTO public.fastapi_cron_records VALUES (1250053398814868484, 0, 'job/capped', 'writer-7089-934a1ce0:1', '', '[1780272030000,1780275630000,0,0,[],253402000000000,false,""]
{"kind":"interval","expression":"every 1 hour","missed":"all","max_executions":5}');
INSERT INTO public.fastapi_cron_records VALUES (1250053398814868484, 0, 'job/configured', 'writer-7089-934a1ce0:1', '', '[1780272030000,1780279200000,0,0,[],253402000000000,false,""]
{"kind":"cron","expression":"0 2 * * *","target":"greet","args":"{\"name\":\"settings\"}"}');
INSERT INTO public.fastapi_cron_records VALUES (1250053398814868484, 0, 'job/halted', 'writer-7089-934a1ce0:1', '', '[1780272030000,1780275630000,0,0,[],253402000000000,false,""]
{"kind":"interval","expression":"every 1 hour"}');
INSERT INTO public.fastapi_cron_records VALUES (1250053398814868484, 0, 'job/launch', 'writer-7089-934a1ce0:1', '', '[1780272030000,1780279200000,0,0,[],253402000000000,false,""]
{"kind":"timeout","expression":"2026-06-01t02:00:00z"}');
INSERT INTO public.fastapi_cron_records VALUES (1250053398814868484, 0, 'job/nightly', 'writer-7089-934a1ce0:1', '', '[1780272030000,1780275600000,0,0,[],253402000000000,false,""]
{"kind":"cron","expression":"0 3 * * *","timezone":"Europe/Berlin"}');
INSERT INTO public.fastapi_cron_records VALUES (1250053398814868484, 0, 'job/stuck', 'writer-7089-934a1ce0:1', '', '[1780272030000,1780275630000,0,0,[],253402000000000,false,""]
{"kind":"interval","expression":"every 1 hour"}');
INSERT INTO public.fastapi_cron_records VALUES (1250053398814868484, 0, 'node/writer-7089-934a1ce0', 'writer-7089-934a1ce0', '', '{"id":"writer-7089-934a1ce0","host":"writer","pid":7089,"started":1780272030000,"seen":1780272030000,"expires":1780272030000,"work":true,"queues":null,"running":0,"digest":"51518a67a29132627d289885bcc63278","off":[]}');
INSERT INTO public.fastapi_cron_records VALUES (6874919543183045337, 1780876800000, 'job/digest:Zoë', 'writer-7089-6260084c:2', 'acron:greet', '[1780272030000,1780876800000,0,0,[],253402000000000,false,""]
{"kind":"cron","expression":"0 9 * * mon","timezone":"Asia/Tokyo","target":"greet","args":"{\"name\":\"Zoë\"}","added":true}');
INSERT INTO public.fastapi_cron_records VALUES (6874919543183045337, 253402000000000, 'job/muted', 'writer-7089-6260084c:5', 'ainterval:greet', '[1780272030000,1780275630000,0,0,[],253402000000000,false,"stopped"]
{"kind":"interval","expression":"every 1 hour","target":"greet","args":"{\"name\":\"muted\"}","added":true}');
INSERT INTO public.fastapi_cron_records VALUES (6874919543183045337, 1780358430000, 'job/soon', 'writer-7089-6260084c:6', 'atimeout:greet', '[1780272030000,1780358430000,0,0,[],253402000000000,false,""]
{"kind":"timeout","expression":"in 1 day","target":"greet","args":"{\"name\":\"soon\"}","added":true}');
INSERT INTO public.fastapi_cron_records VALUES (6874919543183045337, 4933872030000, 'job/distant', 'writer-7089-6260084c:7', 'atimeout:greet', '[1780272030000,4933872030000,0,0,[],253402000000000,false,""]
{"kind":"timeout","expression":"in 5214 weeks 2 days","target":"greet","args":"{\"name\":\"distant\"}","added":true}');
INSERT INTO public.fastapi_cron_records VALUES (6874919543183045337, 0, 'limit/scarce', 'writer-7089-6260084c:9', '', '{"holders":{"065325e1f3a38376fe621f3d74b687b8":["","new",1780272030000]},"starts":{"4933872030000":1}}');
INSERT INTO public.fastapi_cron_records VALUES (6874919543183045337, 0, 'totals/greet', 'writer-7089-6260084c:11', '', '{"sums":{"cancelled":1.0},"latest":{"cancelled":1780272030000},"writes":["writer-7089-6260084c:11"]}');
INSERT INTO public.fastapi_cron_records VALUES (6874919543183045337, 0, 'totals/scarce', 'writer-7089-6260084c:11', '', '{"sums":{"lateness":0.0,"lateness/0":1.0,"succeeded":1.0,"duration":0.0,"duration/0":1.0},"latest":{"succeeded":1780272030000},"writes":["writer-7089-6260084c:11"]}');
INSERT INTO public.fastapi_cron_records VALUES (6874919543183045337, 0, 'totals/second_try', 'writer-7089-6260084c:11', '', '{"sums":{"lateness":0.0,"lateness/0":1.0,"retried":1.0,"duration":0.0,"duration/0":1.0},"latest":{"retried":1780272030000},"writes":["writer-7089-6260084c:11"]}');
INSERT INTO public.fastapi_cron_records VALUES (6874919543183045337, 0, 'totals/nightly', 'writer-7089-6260084c:16', '', '{"sums":{"lateness":0.0,"lateness/0":1.0,"succeeded":1.0,"duration":0.0,"duration/0":1.0},"latest":{"succeeded":1780275600000},"writes":["writer-7089-6260084c:16"]}');
INSERT INTO public.fastapi_cron_records VALUES (6874919543183045337, 0, 'totals/broken', 'writer-7089-6260084c:14', '', '{"sums":{"lateness":0.0,"lateness/0":1.0,"retried":1.0,"duration":0.0,"duration/0":2.0,"failed":1.0},"latest":{"retried":1780272030000,"failed":1780272090000},"writes":["writer-7089-6260084c:11","writer-7089-6260084c:14"]}');
INSERT INTO public.fastapi_cron_records VALUES (6874919543183045337, 0, 'job/nightly', 'writer-7089-6260084c:15', '', '[1780272030000,1780362000000,1780275600000,0,[],253402000000000,false,""]
{"kind":"cron","expression":"0 3 * * *","timezone":"Europe/Berlin"}');
INSERT INTO public.fastapi_cron_records VALUES (6874919543183045337, 1780286430000, 'job/poll', 'writer-7089-6260084c:26', 'ainterval:bill', '[1780272030000,1780286430000,1780279230000,1,[],253402000000000,false,""]
{"kind":"interval","expression":"every 2 hours","max_executions":3,"target":"bill","args":"{\"order\":{\"item\":\"Zoë''s \\\"茶\\\" 🍵 100% \\\\ :name\\n;\",\"price\":\"4.50\",\"placed\":\"2026-05-31T12:00:00Z\"}}","added":true}');
INSERT INTO public.fastapi_cron_records VALUES (6874919543183045337, 0, 'job/configured', 'writer-7089-6260084c:21', '', '[1780272030000,1780365600000,1780279200000,0,[],253402000000000,false,""]
{"kind":"cron","expression":"0 2 * * *","target":"greet","args":"{\"name\":\"settings\"}"}');
INSERT INTO public.fastapi_cron_records VALUES (6874919543183045337, 0, 'totals/bill', 'writer-7089-6260084c:30', '', '{"sums":{"lateness":0.0,"lateness/0":2.0,"succeeded":2.0,"duration":0.0,"duration/0":2.0},"latest":{"succeeded":1780279230000},"writes":["writer-7089-6260084c:11","writer-7089-6260084c:30"]}');
INSERT INTO public.fastapi_cron_records VALUES (6874919543183045337, 253402000000000, 'job/halted', 'writer-7089-6260084c:20', 'd:halted', '[1780272030000,1780279230000,1780275630000,0,[],253402000000000,false,"stopped"]
{"kind":"interval","expression":"every 1 hour"}');
INSERT INTO public.fastapi_cron_records VALUES (6874919543183045337, 0, 'job/launch', 'writer-7089-6260084c:21', '', '[1780272030000,253402000000000,1780279200000,0,[],253402000000000,false,""]
{"kind":"timeout","expression":"2026-06-01t02:00:00z"}');
INSERT INTO public.fastapi_cron_records VALUES (6874919543183045337, 0, 'totals/configured', 'writer-7089-6260084c:22', '', '{"sums":{"lateness":0.0,"lateness/0":1.0,"succeeded":1.0,"duration":0.0,"duration/0":1.0},"latest":{"succeeded":1780279200000},"writes":["writer-7089-6260084c:22"]}');
INSERT INTO public.fastapi_cron_records VALUES (6874919543183045337, 0, 'totals/launch', 'writer-7089-6260084c:22', '', '{"sums":{"lateness":0.0,"lateness/0":1.0,"succeeded":1.0,"duration":0.0,"duration/0":1.0},"latest":{"succeeded":1780279200000},"writes":["writer-7089-6260084c:22"]}');
INSERT INTO public.fastapi_cron_records VALUES (6874919543183045337, 0, 'job/stuck', 'writer-7089-6260084c:33', '', '[1780272030000,1780286430000,1780282830000,0,[],253402000000000,false,""]
{"kind":"interval","expression":"every 1 hour"}');
INSERT INTO public.fastapi_cron_records VALUES (6874919543183045337, 0, 'job/capped', 'writer-7089-6260084c:31', '', '[1780272030000,1780286430000,1780282830000,3,[],253402000000000,false,""]
{"kind":"interval","expression":"every 1 hour","missed":"all","max_executions":5}');
INSERT INTO public.fastapi_cron_records VALUES (6874919543183045337, 0, 'totals/halted', 'writer-7089-6260084c:19', '', '{"sums":{"lateness":0.0,"lateness/0":1.0,"succeeded":1.0,"duration":0.0,"duration/0":1.0},"latest":{"succeeded":1780275630000},"writes":["writer-7089-6260084c:19"]}');
INSERT INTO public.fastapi_cron_records VALUES (6874919543183045337, 0, 'totals/capped', 'writer-7089-6260084c:34', '', '{"sums":{"lateness":0.0,"lateness/0":3.0,"succeeded":3.0,"duration":0.0,"duration/0":3.0},"latest":{"succeeded":1780282830000},"writes":["writer-7089-6260084c:19","writer-7089-6260084c:30","writer-7089-6260084c:34"]}');
INSERT INTO public.fastapi_cron_records VALUES (6874919543183045337, 0, 'totals/stuck', 'writer-7089-6260084c:34', '', '{"sums":{"lateness":0.0,"lateness/0":1.0,"retried":1.0,"duration":0.0,"duration/0":1.0,"overlap":2.0},"latest":{"retried":1780275630000,"overlap":1780282830000},"writes":["writer-7089-6260084c:19","writer-7089-6260084c:30","writer-7089-6260084c:34"]}');
INSERT INTO public.fastapi_cron_records VALUES (6874919543183045337, 0, 'inventory/writer-7089-6260084c', 'writer-7089-6260084c', '', '{"jobs":{"default":["bill","second_try","broken","export","scarce","nightly","capped","halted","stuck","launch"],"mail":["greet"]},"rules":{"{\"kind\":\"cron\",\"expression\":\"0 3 * * *\",\"timezone\":\"Europe/Berlin\"}":["nightly"],"{\"kind\":\"interval\",\"expression\":\"every 1 hour\",\"missed\":\"all\",\"max_executions\":5}":["capped"],"{\"kind\":\"interval\",\"expression\":\"every 1 hour\"}":["halted","stuck"],"{\"kind\":\"timeout\",\"expression\":\"2026-06-01t02:00:00z\"}":["launch"],"{\"kind\":\"cron\",\"expression\":\"0 2 * * *\",\"target\":\"greet\",\"args\":\"{\\\"name\\\":\\\"settings\\\"}\"}":["configured"]},"local":[]}');
INSERT INTO public.fastapi_cron_records VALUES (6874919543183045337, 0, 'node/writer-7089-6260084c', 'writer-7089-6260084c', '', '{"id":"writer-7089-6260084c","host":"writer","pid":7089,"started":1780272030000,"seen":1780284632000,"expires":1780284642000,"work":true,"queues":null,"running":1,"digest":"51518a67a29132627d289885bcc63278","off":[]}');
INSERT INTO public.fastapi_cron_records VALUES (6874919543183045337, 0, 'pause/held ✋', 'paused', 'p:held ✋', '');
INSERT INTO public.fastapi_cron_records VALUES (6874919543183045337, 0, 'limit/export', 'writer-7089-6260084c:35', '', '{"holders":{"065328d0f8618692f23b28dd42d0da25":["ebe556104870115cf88fb5577892cd9b","new",1780284630000]},"starts":{}}');
INSERT INTO public.fastapi_cron_records VALUES (6874919543183045337, 0, 'totals/export', 'writer-7089-6260084c:36', '', '{"sums":{"lateness":0.0,"lateness/0":1.0},"latest":{},"writes":["writer-7089-6260084c:36"]}');
INSERT INTO public.fastapi_cron_runs VALUES (1250053398814868484, 4933872030000, 1780272030000, 0, '065325e1f3a380b934cfc9ec208702d4', 'queued', 'new', '1d4a9121da0e79e655e3ed0b9f48b442', 't4:mailgreet', 'greet', 'mail', '', '{"ready":4933872030000,"unique":"1d4a9121da0e79e655e3ed0b9f48b442"}', '{"name":"neighbour"}');
INSERT INTO public.fastapi_cron_runs VALUES (6874919543183045337, 1782864030000, 1780272030000, 0, '065325e1f3a38585d294c58125e474e6', 'cancelled', 'writer-7089-6260084c:8', '', 't4:mailgreet', 'greet', 'mail', '', '{"ready":1780275630000,"result":null,"result_error":null}', '{"name":"cancelled"}');
INSERT INTO public.fastapi_cron_runs VALUES (6874919543183045337, 1780358430000, 1780272030000, 0, '065325e1f3a38376fe621f3d74b687b8', 'succeeded', 'writer-7089-6260084c:9.', '', 't7:defaultscarce', 'scarce', 'default', '', '{"ready":1780272030000,"log":[[1,"writer-7089-6260084c",1780272030000,1780272030000,"succeeded",null,null]]}', '{}');
INSERT INTO public.fastapi_cron_runs VALUES (6874919543183045337, 4933872030000, 1780272030000, 0, '065325e1f3a382fbc6312f369f67e074', 'queued', 'writer-7089-6260084c:10.', '', 't7:defaultsecond_try', 'second_try', 'default', '', '{"ready":1780272030000,"saved":"{\"page\":7}","error":"ConnectionError: zu früh","log":[[1,"writer-7089-6260084c",1780272030000,1780272030000,"failed","ConnectionError: zu früh","Traceback (most recent call last):\n  File \"/app/fastapi_cron/engine/runner.py\", line 97, in _execute\n    attempt.result = await call(job.code, node.injector, attempt, kwargs)\n                     ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"/app/tests/stored/jobs.py\", line 48, in second_try\n    raise ConnectionError(\"zu früh\")\nConnectionError: zu früh\n"]],"spent":1,"failures":1}', '{}');
INSERT INTO public.fastapi_cron_runs VALUES (6874919543183045337, 1780358430000, 1780272030000, 0, '065325e1f3a384e3858d2dcd18226f82', 'succeeded', 'writer-7089-6260084c:10.', '', 't7:defaultbill', 'bill', 'default', '', '{"ready":1780272030000,"saved":"","progress":100.0,"message":"bezahlt ✓","result":"{\"result\":{\"item\":\"Zoë''s \\\"茶\\\" 🍵 100% \\\\ :name\\n;\",\"price\":\"4.50\",\"placed\":\"2026-05-31T12:00:00Z\"}}","log":[[1,"writer-7089-6260084c",1780272030000,1780272030000,"succeeded",null,null]]}', '{"order":{"item":"Zoë''s \"茶\" 🍵 100% \\ :name\n;","price":"4.50","placed":"2026-05-31T12:00:00Z"}}');
INSERT INTO public.fastapi_cron_runs VALUES (6874919543183045337, 1782864090000, 1780272090000, 0, '065325e1f3a3811cd05df7c522915c7c', 'failed', 'writer-7089-6260084c:12.', '', 't7:defaultbroken', 'broken', 'default', '', '{"ready":1780272030000,"spent":2,"failures":2,"log":[[1,"writer-7089-6260084c",1780272030000,1780272030000,"failed","ValueError: Zoë''s \"茶\" 🍵 100% \\ :name\n;","Traceback (most recent call last):\n  File \"/app/fastapi_cron/engine/runner.py\", line 97, in _execute\n    attempt.result = await call(job.code, node.injector, attempt, kwargs)\n                     ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"/app/tests/stored/jobs.py\", line 54, in broken\n    raise ValueError(AWKWARD)\nValueError: Zoë''s \"茶\" 🍵 100% \\ :name\n;\n"],[2,"writer-7089-6260084c",1780272090000,1780272090000,"failed","ValueError: Zoë''s \"茶\" 🍵 100% \\ :name\n;","Traceback (most recent call last):\n  File \"/app/fastapi_cron/engine/runner.py\", line 97, in _execute\n    attempt.result = await call(job.code, node.injector, attempt, kwargs)\n                     ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"/app/tests/stored/jobs.py\", line 54, in broken\n    raise ValueError(AWKWARD)\nValueError: Zoë''s \"茶\" 🍵 100% \\ :name\n;\n"]],"error":"ValueError: Zoë''s \"茶\" 🍵 100% \\ :name\n;"}', '{}');
INSERT INTO public.fastapi_cron_runs VALUES (6874919543183045337, 253402000000000, 1780275600000, 0, '065326b6bd8400a7a514d01e174a02a7', 'succeeded', 'writer-7089-6260084c:15.', '', 'c7:defaultnightly', 'nightly', 'default', '', '{"fire":1780275600000,"zone":"Europe/Berlin","unique":"dd207a001a6aa370703baa5c41fc6305","ready":1780275600000,"result":"{\"result\":\"2026-06-01T03:00:00+02:00\"}","log":[[1,"writer-7089-6260084c",1780275600000,1780275600000,"succeeded",null,null]]}', '{}');
INSERT INTO public.fastapi_cron_runs VALUES (6874919543183045337, 253402000000000, 1780275630000, 0, '065326b887478052ffadd71c373e78f2', 'succeeded', 'writer-7089-6260084c:17.', '', 'i7:defaultcapped', 'capped', 'default', '', '{"fire":1780275630000,"zone":"UTC","follows":true,"brief":false,"unique":"2bfe14cdff8c6b99b2d3f5526096fd66","ready":1780275630000,"log":[[1,"writer-7089-6260084c",1780275630000,1780275630000,"succeeded",null,null]]}', '{}');
INSERT INTO public.fastapi_cron_runs VALUES (6874919543183045337, 253402000000000, 1780275630000, 0, '065326b8874781ae4ee55129ffddd581', 'succeeded', 'writer-7089-6260084c:17.', '', 'i7:defaulthalted', 'halted', 'default', '', '{"fire":1780275630000,"zone":"UTC","unique":"8771876e8fb93173445deaf26b1f9bd0","ready":1780275630000,"log":[[1,"writer-7089-6260084c",1780275630000,1780275630000,"succeeded",null,null]]}', '{}');
INSERT INTO public.fastapi_cron_runs VALUES (6874919543183045337, 4933875630000, 1780275630000, 0, '065326b88747824c36743157a933893d', 'queued', 'writer-7089-6260084c:17.', 'd21761f6cabb524a31cb3ab0f5190f5c', 'i7:defaultstuck', 'stuck', 'default', '', '{"fire":1780275630000,"zone":"UTC","unique":"d21761f6cabb524a31cb3ab0f5190f5c","ready":1780275630000,"error":"RuntimeError: not yet","log":[[1,"writer-7089-6260084c",1780275630000,1780275630000,"failed","RuntimeError: not yet","Traceback (most recent call last):\n  File \"/app/fastapi_cron/engine/runner.py\", line 97, in _execute\n    attempt.result = await call(job.code, node.injector, attempt, kwargs)\n                     ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"/app/tests/stored/jobs.py\", line 86, in stuck\n    raise RuntimeError(\"not yet\")\nRuntimeError: not yet\n"]],"spent":1,"failures":1}', '{}');
INSERT INTO public.fastapi_cron_runs VALUES (6874919543183045337, 253402000000000, 1780279200000, 0, '0653278d512800740955c32dac29bda7', 'succeeded', 'writer-7089-6260084c:21.', '', 'o7:defaultlaunch', 'launch', 'default', '', '{"fire":1780279200000,"zone":"UTC","unique":"f854f034e4493baca6defa87115a030a","ready":1780279200000,"log":[[1,"writer-7089-6260084c",1780279200000,1780279200000,"succeeded",null,null]]}', '{}');
INSERT INTO public.fastapi_cron_runs VALUES (6874919543183045337, 253402000000000, 1780279200000, 0, '0653278d512801c7b0c1d3e14f273b1c', 'succeeded', 'writer-7089-6260084c:21.', '', 'c4:mailgreet', 'configured', 'mail', '', '{"fire":1780279200000,"zone":"UTC","unique":"fa0f2c5d480efa4262368b20460e4c28","ready":1780279200000,"result":"{\"result\":\"Hello, settings (-)\"}","log":[[1,"writer-7089-6260084c",1780279200000,1780279200000,"succeeded",null,null]]}', '{"name":"settings"}');
INSERT INTO public.fastapi_cron_runs VALUES (6874919543183045337, 253402000000000, 1780279230000, 0, '0653278f1aeb8090bc1be782a567393c', 'succeeded', 'writer-7089-6260084c:23.', '', 'i7:defaultcapped', 'capped', 'default', '', '{"fire":1780279230000,"zone":"UTC","follows":true,"brief":false,"unique":"2bfe14cdff8c6b99b2d3f5526096fd66","ready":1780279230000,"log":[[1,"writer-7089-6260084c",1780279230000,1780279230000,"succeeded",null,null]]}', '{}');
INSERT INTO public.fastapi_cron_runs VALUES (6874919543183045337, 253402000000000, 1780279230000, 0, '0653278f1aeb83f0a1625ec5a0067e88', 'succeeded', 'writer-7089-6260084c:28.', '', 't7:defaultbill', 'poll', 'default', '', '{"fire":1780279230000,"zone":"UTC","unique":"40453d691db5b28f82b697071f34aa37","follows":true,"brief":false,"ready":1780279230000,"saved":"","progress":100.0,"message":"bezahlt ✓","result":"{\"result\":{\"item\":\"Zoë''s \\\"茶\\\" 🍵 100% \\\\ :name\\n;\",\"price\":\"4.50\",\"placed\":\"2026-05-31T12:00:00Z\"}}","log":[[1,"writer-7089-6260084c",1780279230000,1780279230000,"succeeded",null,null]]}', '{"order":{"item":"Zoë''s \"茶\" 🍵 100% \\ :name\n;","price":"4.50","placed":"2026-05-31T12:00:00Z"}}');
INSERT INTO public.fastapi_cron_runs VALUES (6874919543183045337, 1782871230000, 1780279230000, 0, '0653278f1aeb84a6d65f9b4021273708', 'skipped', 'new', '', 'i7:defaultstuck', 'stuck', 'default', '', '{"fire":1780279230000,"zone":"UTC","error":"skipped, as the previous run has not finished. Set overlap=\"queue\" or \"allow\" to run such fires","message":"execution:overlap"}', '{}');
INSERT INTO public.fastapi_cron_runs VALUES (6874919543183045337, 1780284630000, 1780284630000, -1, '065328d0f86180b8b409bf0c2eab9552', 'queued', 'new', '', 't6:held ✋greet', 'greet', 'held ✋', '', '{}', '{"name":"low"}');
INSERT INTO public.fastapi_cron_runs VALUES (6874919543183045337, 1780284630000, 1780284630000, 5, '065328d0f86181b5541911446681bda0', 'queued', 'new', '', 't6:held ✋greet', 'greet', 'held ✋', '', '{}', '{"name":"high"}');
INSERT INTO public.fastapi_cron_runs VALUES (6874919543183045337, 253402000000000, 1780282830000, 0, '06532865ae8f800a5e330d9c840c11c2', 'succeeded', 'writer-7089-6260084c:31.', '', 'i7:defaultcapped', 'capped', 'default', '', '{"fire":1780282830000,"zone":"UTC","follows":true,"brief":false,"unique":"2bfe14cdff8c6b99b2d3f5526096fd66","ready":1780282830000,"log":[[1,"writer-7089-6260084c",1780282830000,1780282830000,"succeeded",null,null]]}', '{}');
INSERT INTO public.fastapi_cron_runs VALUES (6874919543183045337, 1782874830000, 1780282830000, 0, '06532865ae8f8348be89aa69715673b0', 'skipped', 'new', '', 'i7:defaultstuck', 'stuck', 'default', '', '{"fire":1780282830000,"zone":"UTC","error":"skipped, as the previous run has not finished. Set overlap=\"queue\" or \"allow\" to run such fires","message":"execution:overlap"}', '{}');
INSERT INTO public.fastapi_cron_runs VALUES (6874919543183045337, 4933884630000, 1780284630000, 0, '065328d0f86183770db731f9c7a90548', 'queued', 'new', 'c8771fb205b0aff2f60ecfe6cd323018', 't4:mailgreet', 'greet', 'mail', '', '{"ready":4933884630000,"unique":"c8771fb205b0aff2f60ecfe6cd323018"}', '{"name":"unique"}');
INSERT INTO public.fastapi_cron_runs VALUES (6874919543183045337, 1780284630000, 1780284630000, 0, '065328d0f86182c959118ade8ce9ded8', 'queued', 'new', '', 't6:held ✋greet', 'greet', 'held ✋', '', '{}', '{"name":"plain"}');
INSERT INTO public.fastapi_cron_runs VALUES (6874919543183045337, 4933884630000, 1780284630000, 0, '065328d0f861843b4552a644e405b964', 'queued', 'new', '1d4a9121da0e79e655e3ed0b9f48b442', 't4:mailgreet', 'greet', 'mail', '', '{"ready":4933884630000,"unique":"1d4a9121da0e79e655e3ed0b9f48b442"}', '{"name":"committed"}');
INSERT INTO public.fastapi_cron_runs VALUES (6874919543183045337, 1780284643000, 1780284630000, 0, '065328d0f8618692f23b28dd42d0da25', 'running', 'writer-7089-6260084c:35', '', 't7:defaultexport', 'export', 'default', 'ebe556104870115cf88fb5577892cd9b', '{"ready":1780284630000,"saved":"{\"row\":[500,\"\\u00e9\"]}","progress":40.0,"message":"Zeile 500 …"}', '{"tenant":"Ünï"}');
INSERT INTO public.fastapi_cron_runs VALUES (6874919543183045337, 1780288230000, 1780284630000, 0, '065328d0f86185d8e90530bdebefdde3', 'queued', 'new', '', 't4:mailgreet', 'greet', 'mail', '', '{"context":"{\"request_id\":[\"json\",\"req-ü\"]}","ready":1780288230000}', '{"name":"Zoë''s \"茶\" 🍵 100% \\ :name\n;"}');
INSERT INTO public.fastapi_cron_schema VALUES (1);
ALTER TABLE ONLY public.fastapi_cron_records
    ADD CONSTRAINT fastapi_cron_records_pkey PRIMARY KEY (name, space);
ALTER TABLE ONLY public.fastapi_cron_runs
    ADD CONSTRAINT fastapi_cron_runs_pkey PRIMARY KEY (id, space) WITH (fillfactor='33');
ALTER TABLE ONLY public.fastapi_cron_schema
    ADD CONSTRAINT fastapi_cron_schema_pkey PRIMARY KEY (version);
CREATE INDEX fastapi_cron_records_lane ON public.fastapi_cron_records USING btree (space, lane, due) WHERE (lane <> ''::text);
CREATE INDEX fastapi_cron_runs_expiry ON public.fastapi_cron_runs USING btree (space, state, due) WHERE ((state <> 'running'::text) AND (state <> 'queued'::text) AND (due < '253402000000000'::bigint));
CREATE INDEX fastapi_cron_runs_job ON public.fastapi_cron_runs USING btree (space, job, state, id COLLATE "POSIX") WHERE ((state <> 'running'::text) AND (job >= ''::text));
CREATE UNIQUE INDEX fastapi_cron_runs_key ON public.fastapi_cron_runs USING btree (run_key, space) WHERE (run_key <> ''::text);
CREATE INDEX fastapi_cron_runs_lane ON public.fastapi_cron_runs USING btree (space, lane, priority, due, id) INCLUDE (grp) WHERE ((state = 'queued'::text) AND (lane >= ''::text));
CREATE INDEX fastapi_cron_runs_running ON public.fastapi_cron_runs USING btree (space, id COLLATE "POSIX") WHERE (state = 'running'::text);
CREATE INDEX fastapi_cron_runs_state ON public.fastapi_cron_runs USING btree (space, state, id COLLATE "POSIX") WHERE ((state <> 'running'::text) AND (queue >= ''::text));
CREATE TRIGGER fastapi_cron_deleted AFTER DELETE ON public.fastapi_cron_runs REFERENCING OLD TABLE AS removed FOR EACH STATEMENT EXECUTE FUNCTION public.fastapi_cron_count();
CREATE TRIGGER fastapi_cron_inserted AFTER INSERT ON public.fastapi_cron_runs REFERENCING NEW TABLE AS added FOR EACH STATEMENT EXECUTE FUNCTION public.fastapi_cron_count();
CREATE TRIGGER fastapi_cron_truncated AFTER TRUNCATE ON public.fastapi_cron_runs FOR EACH STATEMENT EXECUTE FUNCTION public.fastapi_cron_count();
CREATE TRIGGER fastapi_cron_updated AFTER UPDATE ON public.fastapi_cron_runs REFERENCING OLD TABLE AS removed NEW TABLE AS added FOR EACH STATEMENT EXECUTE FUNCTION public.fastapi_cron_count();
