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
            PERFORM public.fastapi_cron_delete_owned(array_agg(space), array_agg(id)) FROM removed;
        ELSE DELETE FROM public.fastapi_cron_counts;
            DELETE FROM public.fastapi_cron_labels;
            DELETE FROM public.fastapi_cron_records WHERE name ~ '^journal/[0-9a-f]+/';
        END IF;
        RETURN NULL;
    END $$;
CREATE FUNCTION public.fastapi_cron_delete_owned(spaces bigint[], ids text[]) RETURNS void
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    AS $$
    BEGIN
        DELETE FROM public.fastapi_cron_labels WHERE ctid = ANY(ARRAY(
            SELECT address FROM unnest(spaces, ids) AS run (space, id), LATERAL (
                SELECT ctid AS address FROM public.fastapi_cron_labels
                WHERE id COLLATE "POSIX" = run.id AND space + 0 = run.space OFFSET 0) AS owned));
        DELETE FROM public.fastapi_cron_records AS record USING unnest(spaces, ids) AS run (space, id), LATERAL (
                SELECT ARRAY(SELECT name FROM public.fastapi_cron_records WHERE space = run.space
                    AND name >= 'journal/' || run.id || '/' AND name < 'journal/' || run.id || '0') AS names OFFSET 0) AS owned
            WHERE names <> '{}' AND record.name = ANY(names) AND record.space + 0 = run.space;
    END $$;
CREATE TABLE public.fastapi_cron_counts (
    space bigint NOT NULL,
    change bigint NOT NULL,
    queue text NOT NULL COLLATE pg_catalog."C",
    state text NOT NULL COLLATE pg_catalog."C"
)
WITH (autovacuum_vacuum_scale_factor='0', autovacuum_vacuum_threshold='1000');
ALTER TABLE ONLY public.fastapi_cron_counts REPLICA IDENTITY FULL;
CREATE TABLE public.fastapi_cron_labels (
    space bigint NOT NULL,
    label text NOT NULL COLLATE pg_catalog."C",
    id text NOT NULL COLLATE pg_catalog."C"
)
WITH (autovacuum_vacuum_scale_factor='0.02', autovacuum_vacuum_threshold='1000');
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
CREATE VIEW public.fastapi_cron_do_not_drop AS
 SELECT 1 AS guard
   FROM public.fastapi_cron_runs,
    public.fastapi_cron_records,
    public.fastapi_cron_labels,
    public.fastapi_cron_counts,
    public.fastapi_cron_schema
  WHERE false;
INSERT INTO public.fastapi_cron_counts VALUES (1250053398814868484, 1, 'mail', 'queued');
INSERT INTO public.fastapi_cron_counts VALUES (9103553751978467423, 3, 'held', 'queued');
INSERT INTO public.fastapi_cron_counts VALUES (9103553751978467423, 1, 'default', 'queued');
INSERT INTO public.fastapi_cron_counts VALUES (9103553751978467423, 1, 'default', 'queued');
INSERT INTO public.fastapi_cron_counts VALUES (9103553751978467423, 1, 'default', 'queued');
INSERT INTO public.fastapi_cron_counts VALUES (9103553751978467423, 3, 'held', 'queued');
INSERT INTO public.fastapi_cron_counts VALUES (9103553751978467423, 1, 'default', 'queued');
INSERT INTO public.fastapi_cron_counts VALUES (9103553751978467423, 1, 'default', 'queued');
INSERT INTO public.fastapi_cron_counts VALUES (9103553751978467423, 1, 'held', 'queued');
INSERT INTO public.fastapi_cron_counts VALUES (9103553751978467423, -4, 'default', 'queued');
INSERT INTO public.fastapi_cron_counts VALUES (9103553751978467423, 1, 'default', 'succeeded');
INSERT INTO public.fastapi_cron_counts VALUES (9103553751978467423, 2, 'default', 'succeeded');
INSERT INTO public.fastapi_cron_counts VALUES (9103553751978467423, 3, 'default', 'queued');
INSERT INTO public.fastapi_cron_counts VALUES (9103553751978467423, 2, 'default', 'queued');
INSERT INTO public.fastapi_cron_counts VALUES (9103553751978467423, -3, 'default', 'queued');
INSERT INTO public.fastapi_cron_counts VALUES (9103553751978467423, -2, 'default', 'queued');
INSERT INTO public.fastapi_cron_counts VALUES (9103553751978467423, 1, 'default', 'queued');
INSERT INTO public.fastapi_cron_counts VALUES (9103553751978467423, 2, 'default', 'succeeded');
INSERT INTO public.fastapi_cron_counts VALUES (9103553751978467423, 1, 'default', 'queued');
INSERT INTO public.fastapi_cron_counts VALUES (9103553751978467423, 1, 'default', 'failed');
INSERT INTO public.fastapi_cron_counts VALUES (9103553751978467423, 1, 'default', 'queued');
INSERT INTO public.fastapi_cron_counts VALUES (9103553751978467423, 1, 'default', 'queued');
INSERT INTO public.fastapi_cron_counts VALUES (9103553751978467423, -1, 'default', 'queued');
INSERT INTO public.fastapi_cron_counts VALUES (9103553751978467423, 1, 'default', 'failed');
INSERT INTO public.fastapi_cron_counts VALUES (9103553751978467423, -1, 'default', 'queued');
INSERT INTO public.fastapi_cron_counts VALUES (9103553751978467423, 1, 'default', 'queued');
INSERT INTO public.fastapi_cron_counts VALUES (9103553751978467423, -1, 'default', 'queued');
INSERT INTO public.fastapi_cron_counts VALUES (9103553751978467423, 1, 'default', 'queued');
INSERT INTO public.fastapi_cron_counts VALUES (9103553751978467423, -1, 'default', 'queued');
INSERT INTO public.fastapi_cron_counts VALUES (9103553751978467423, 1, 'default', 'succeeded');
INSERT INTO public.fastapi_cron_counts VALUES (9103553751978467423, 1, 'default', 'queued');
INSERT INTO public.fastapi_cron_counts VALUES (9103553751978467423, -1, 'default', 'queued');
INSERT INTO public.fastapi_cron_counts VALUES (9103553751978467423, 1, 'default', 'queued');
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
INSERT INTO public.fastapi_cron_counts VALUES (6874919543183045337, 1, 'default', 'succeeded');
INSERT INTO public.fastapi_cron_counts VALUES (6874919543183045337, -1, 'default', 'queued');
INSERT INTO public.fastapi_cron_counts VALUES (6874919543183045337, 1, 'default', 'skipped');
INSERT INTO public.fastapi_cron_counts VALUES (6874919543183045337, 1, 'default', 'succeeded');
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
INSERT INTO public.fastapi_cron_labels VALUES (9103553751978467423, '51a24fb753804e659a485f4a300793f3', '065325e1f3a3844cfaa0bde9344465dd');
INSERT INTO public.fastapi_cron_labels VALUES (9103553751978467423, '51a24fb753804e659a485f4a300793f3', '065325e1f3a38f3a502eb2fe3d5e6271');
INSERT INTO public.fastapi_cron_labels VALUES (9103553751978467423, 'ee565d1188e9dc0785eb252a5f220302', '065325e1f3a38f3a502eb2fe3d5e6271');
INSERT INTO public.fastapi_cron_labels VALUES (9103553751978467423, 'f03d85878de53325b494deb3d8a03cfd', '065325e1f3a391d9b782fa265213a7c3');
INSERT INTO public.fastapi_cron_labels VALUES (9103553751978467423, '5c38b92ee8b1a7f291ccb09fe003d6b5', '065325e1f3a390f1b238b00fdaf00000');
INSERT INTO public.fastapi_cron_labels VALUES (9103553751978467423, '5c38b92ee8b1a7f291ccb09fe003d6b5', '065325e1f3a390f1b238b00fdaf00001');
INSERT INTO public.fastapi_cron_labels VALUES (9103553751978467423, '5c38b92ee8b1a7f291ccb09fe003d6b5', '065325e1f3a390f1b238b00fdaf00002');
INSERT INTO public.fastapi_cron_labels VALUES (9103553751978467423, 'f03d85878de53325b494deb3d8a03cfd', '065325e1f3a3928e7f6755d70699b10a');
INSERT INTO public.fastapi_cron_labels VALUES (6874919543183045337, '6e7b076abcebecb37d540015c21d0b67', '0653278d5128011b47c81637a688dba7');
INSERT INTO public.fastapi_cron_labels VALUES (6874919543183045337, '65fb8b2b080ae058bca2b83129cca73c', '0653278f1aeb83b841d219de9c1eb38e');
INSERT INTO public.fastapi_cron_records VALUES (1250053398814868484, 0, 'inventory/writer-31508-f19ba2ad', 'writer-31508-f19ba2ad', '', '{"jobs":{"default":["bill","second_try","broken","export","scarce","nightly","capped","halted","stuck","launch"],"mail":["greet"]},"rules":{"{\"kind\":\"cron\",\"expression\":\"0 3 * * *\",\"timezone\":\"Europe/Berlin\"}":["nightly"],"{\"kind\":\"interval\",\"expression\":\"every 1 hour\",\"missed\":\"all\",\"max_executions\":5}":["capped"],"{\"kind\":\"interval\",\"expression\":\"every 1 hour\"}":["halted","stuck"],"{\"kind\":\"timeout\",\"expression\":\"2026-06-01t02:00:00z\"}":["launch"],"{\"kind\":\"cron\",\"expression\":\"0 2 * * *\",\"target\":\"greet\",\"args\":\"{\\\"name\\\":\\\"settings\\\"}\"}":["configured"]},"local":[],"packages":{"tests":["bill","greet","second_try","broken","export","scarce","nightly","capped","halted","stuck","launch"]},"title":"FastAPI","workflows":[]}');
INSERT INTO public.fastapi_cron_records VALUES (1250053398814868484, 0, 'job/capped', 'writer-31508-f19ba2ad:2', '', '[1780272030000,1780275630000,0,0,[],253402000000000,false,""]
{"kind":"interval","expression":"every 1 hour","missed":"all","max_executions":5}');
INSERT INTO public.fastapi_cron_records VALUES (1250053398814868484, 0, 'job/configured', 'writer-31508-f19ba2ad:6', '', '[1780272030000,1780279200000,0,0,[],253402000000000,false,""]
{"kind":"cron","expression":"0 2 * * *","target":"greet","args":"{\"name\":\"settings\"}"}');
INSERT INTO public.fastapi_cron_records VALUES (1250053398814868484, 0, 'job/halted', 'writer-31508-f19ba2ad:3', '', '[1780272030000,1780275630000,0,0,[],253402000000000,false,""]
{"kind":"interval","expression":"every 1 hour"}');
INSERT INTO public.fastapi_cron_records VALUES (1250053398814868484, 0, 'job/launch', 'writer-31508-f19ba2ad:5', '', '[1780272030000,1780279200000,0,0,[],253402000000000,false,""]
{"kind":"timeout","expression":"2026-06-01t02:00:00z"}');
INSERT INTO public.fastapi_cron_records VALUES (1250053398814868484, 0, 'job/nightly', 'writer-31508-f19ba2ad:1', '', '[1780272030000,1780275600000,0,0,[],253402000000000,false,""]
{"kind":"cron","expression":"0 3 * * *","timezone":"Europe/Berlin"}');
INSERT INTO public.fastapi_cron_records VALUES (1250053398814868484, 0, 'job/stuck', 'writer-31508-f19ba2ad:4', '', '[1780272030000,1780275630000,0,0,[],253402000000000,false,""]
{"kind":"interval","expression":"every 1 hour"}');
INSERT INTO public.fastapi_cron_records VALUES (1250053398814868484, 83521782629259, 'identity', 'writer-31508-f19ba2ad:7', 'e:', '');
INSERT INTO public.fastapi_cron_records VALUES (1250053398814868484, 0, 'node/writer-31508-f19ba2ad', 'writer-31508-f19ba2ad', '', '{"id":"writer-31508-f19ba2ad","host":"writer","pid":31508,"started":1780272030000,"seen":1780272030000,"expires":1780272030000,"work":true,"queues":null,"running":0,"digest":"dd90c6b4c3833db292739595965142cb","off":[],"problems":[],"format":2,"busy":{}}');
INSERT INTO public.fastapi_cron_records VALUES (9103553751978467423, 0, 'inventory/writer-31508-64db682d', 'writer-31508-64db682d', '', '{"jobs":{"default":["step","fragile","approve","fan_out","failing","post"],"held":["hourly"]},"rules":{"{\"kind\":\"cron\",\"expression\":\"0 * * * *\"}":["hourly"]},"local":[],"packages":{"tests":["step","fragile","approve","fan_out","failing","post","hourly"]},"title":"FastAPI","workflows":["approve","fan_out","failing"]}');
INSERT INTO public.fastapi_cron_records VALUES (9103553751978467423, 134880186976513, 'identity', 'writer-31508-64db682d:2', 'e:', '');
INSERT INTO public.fastapi_cron_records VALUES (9103553751978467423, 0, 'pause/held', 'paused', 'p:held', '');
INSERT INTO public.fastapi_cron_records VALUES (9103553751978467423, 253402000000000, 'job/rule', 'writer-31508-64db682d:3', '2acron:(needs a newer release) 	step', '[1780272030000,1780988400000,0,0,[],253402000000000,false,"disabled"]
{"kind":"cron","expression":"* * * * * *","timezone":"Europe/Berlin","disabled":true,"target":"(needs a newer release) \tstep","args":"{\"name\":\"rule\"}","added":true,"text":"DTSTART:20260106T090000 RRULE:FREQ=WEEKLY;INTERVAL=2;BYDAY=TU"}');
INSERT INTO public.fastapi_cron_records VALUES (9103553751978467423, 4954294800000, 'job/year end', 'writer-31508-64db682d:4', '2acron:(needs a newer release) de	step', '[1780272030000,4954294800000,0,0,[],253402000000000,false,""]
{"kind":"cron","expression":"* * * * * *","starts_at":"2126-01-01","target":"(needs a newer release) de\tstep","args":"{\"name\":\"year end\"}","added":true,"calendar":"de","on_holiday":"before","text":"0 9 31 12 *"}');
INSERT INTO public.fastapi_cron_records VALUES (9103553751978467423, 1811808030000, 'backfill/hourly', 'mark', 'z:', '');
INSERT INTO public.fastapi_cron_records VALUES (9103553751978467423, 253402000000000, 'job/hourly', 'writer-31508-64db682d:5', 'd:hourly', '[1780272030000,1780275600000,0,0,[],253402000000000,false,"stopped"]
{"kind":"cron","expression":"0 * * * *"}');
INSERT INTO public.fastapi_cron_records VALUES (9103553751978467423, 0, 'journal/065325e1f3a3844cfaa0bde9344465dd/log/signal/313c215a11e12f17a0d5d88330b3b82d/09ef6bb8d59adf1f41f8bc0ec96eb06d', '065325e1f3a38565c44e3285b98405f1', '', '["065325e1f3a38565c44e3285b98405f1","{\"value\":{\"item\":\"Zoë''s \\\"茶\\\" 🍵 100% \\\\ :name\\n;\",\"price\":\"4.50\",\"placed\":\"2026-05-31T12:00:00Z\"}}"]');
INSERT INTO public.fastapi_cron_records VALUES (9103553751978467423, 1780358430001, 'expiry/writer-31508-64db682d:7', 'writer-31508-64db682d:7', 'x:', '["065325e1f3a38edc08d1fba13e9b250a"]');
INSERT INTO public.fastapi_cron_records VALUES (9103553751978467423, 0, 'journal/065325e1f3a3878fdf0bb71a3271a034/log/call/f1cc23dc7a10474f00e4bcdacf4af2a2', 'writer-31508-64db682d:33', '', '{"kind":"step","name":"fragile","number":1,"began":1780272030000,"after":["8969611dccd916a7503881de5274664f"],"run_id":"065325e1f3a3928e7f6755d70699b10a","result":{"ended":1780272030000,"started":1780272030000,"state":"failed","error_type":"LookupError","error":"Zoë''s \"茶\" 🍵 100% \\ :name\n;"}}');
INSERT INTO public.fastapi_cron_records VALUES (9103553751978467423, 1780272040000, 'gate/84f7160b89feca9d0a05604500c46a82', 'writer-31508-64db682d:23', 'O:', '{"key":"84f7160b89feca9d0a05604500c46a82","notes":{},"checks":1,"holder":["065325e1f3a388c4f51d3ba956407fdd","new"]}');
INSERT INTO public.fastapi_cron_records VALUES (9103553751978467423, 0, 'journal/065325e1f3a3844cfaa0bde9344465dd/log/call/4b1d9d215ddcf72efce17d25144dd1ac', 'writer-31508-64db682d:26', '', '{"kind":"step","name":"step","number":0,"began":1780272030000,"run_id":"065325e1f3a38f3a502eb2fe3d5e6271","result":{"ended":1780272030000,"started":1780272030000,"value":"{\"result\":\"CHARGE\"}"}}');
INSERT INTO public.fastapi_cron_records VALUES (9103553751978467423, 0, 'journal/065325e1f3a3878fdf0bb71a3271a034/log/call/8969611dccd916a7503881de5274664f', 'writer-31508-64db682d:26', '', '{"kind":"step","name":"step","number":0,"began":1780272030000,"key":"7","run_id":"065325e1f3a391d9b782fa265213a7c3","result":{"ended":1780272030000,"started":1780272030000,"value":"{\"result\":\"KEPT\"}"}}');
INSERT INTO public.fastapi_cron_records VALUES (9103553751978467423, 0, 'journal/065325e1f3a386691cba5b06257cf927/item/45bb5d0ef44c6b133d6d7d85a08c8c19/000000/000000', '1', '', '{"ended":1780272030000,"started":1780272030000,"value":"{\"result\":\"EARLY\"}"}');
INSERT INTO public.fastapi_cron_records VALUES (9103553751978467423, 0, 'journal/065325e1f3a386691cba5b06257cf927/item/45bb5d0ef44c6b133d6d7d85a08c8c19/000002/000000', '1', '', '{"ended":1780272030000,"started":1780272030000,"value":"{\"result\":\"LAST\"}"}');
INSERT INTO public.fastapi_cron_records VALUES (9103553751978467423, 0, 'journal/065325e1f3a386691cba5b06257cf927/log/call/45bb5d0ef44c6b133d6d7d85a08c8c19', 'writer-31508-64db682d:27', '', '{"kind":"map","name":"step","number":0,"began":1780272030000,"run_id":"065325e1f3a390f1b238b00fdaff6483","size":3,"started":true,"ended":"eAFjBQAABgAG","last_ended":1780272030000}');
INSERT INTO public.fastapi_cron_records VALUES (9103553751978467423, 0, 'journal/065325e1f3a3844cfaa0bde9344465dd/log/call/ceeb3290f065b6a1ddc517fb3b382f69', 'writer-31508-64db682d:28', '', '{"kind":"sleep","name":"sleep","number":1,"began":1780272030000,"after":["4b1d9d215ddcf72efce17d25144dd1ac"],"deadline":1780272031000}');
INSERT INTO public.fastapi_cron_records VALUES (9103553751978467423, 0, 'journal/065325e1f3a3844cfaa0bde9344465dd/log/call/b9c532b7f807abb1c50dc84a9fed5723', 'writer-31508-64db682d:37', '', '{"kind":"start","name":"step","number":2,"began":1780272031000,"after":["ceeb3290f065b6a1ddc517fb3b382f69"],"run_id":"065325e202e5c0d7752ceeedf14e3a3f"}');
INSERT INTO public.fastapi_cron_records VALUES (9103553751978467423, 0, 'journal/065325e1f3a3844cfaa0bde9344465dd/log/call/97640541c4ccc1b019eb44f4bf394d9e', 'writer-31508-64db682d:41', '', '{"kind":"wait","name":"Freigabe ✓","number":3,"began":1780272031000,"after":["b9c532b7f807abb1c50dc84a9fed5723"],"result":{"ended":1780272031000},"signal":"journal/065325e1f3a3844cfaa0bde9344465dd/log/signal/313c215a11e12f17a0d5d88330b3b82d/09ef6bb8d59adf1f41f8bc0ec96eb06d"}');
INSERT INTO public.fastapi_cron_records VALUES (9103553751978467423, 0, 'node/writer-31508-64db682d', 'writer-31508-64db682d', '', '{"id":"writer-31508-64db682d","host":"writer","pid":31508,"started":1780272030000,"seen":1780272032000,"expires":1780272032000,"work":true,"queues":null,"running":0,"digest":"78e1530f7edad4cbb5a0d54b25ec7402","off":[],"problems":[],"format":2,"busy":{}}');
INSERT INTO public.fastapi_cron_records VALUES (9103553751978467423, 1780358400000, 'activity/counts/1440000/1236300', 'writer-31508-64db682d:45', 'z:', '{"sums":{"succeeded step":6.0,"retried step":1.0,"failed fragile":1.0,"failed failing":1.0},"latest":{},"writes":["writer-31508-64db682d:45"]}');
INSERT INTO public.fastapi_cron_records VALUES (9103553751978467423, 1780272930000, 'activity/counts/15000/118684802', 'writer-31508-64db682d:45', 'z:', '{"sums":{"succeeded step":6.0,"retried step":1.0,"failed fragile":1.0,"failed failing":1.0},"latest":{},"writes":["writer-31508-64db682d:45"]}');
INSERT INTO public.fastapi_cron_records VALUES (9103553751978467423, 1782864000000, 'activity/counts/43200000/41210', 'writer-31508-64db682d:45', 'z:', '{"sums":{"succeeded step":6.0,"retried step":1.0,"failed fragile":1.0,"failed failing":1.0},"latest":{},"writes":["writer-31508-64db682d:45"]}');
INSERT INTO public.fastapi_cron_records VALUES (9103553751978467423, 1780275600000, 'activity/counts/60000/29671200', 'writer-31508-64db682d:45', 'z:', '{"sums":{"succeeded step":6.0,"retried step":1.0,"failed fragile":1.0,"failed failing":1.0},"latest":{},"writes":["writer-31508-64db682d:45"]}');
INSERT INTO public.fastapi_cron_records VALUES (9103553751978467423, 0, 'activity/failing', 'writer-31508-64db682d:45', '', '{"sums":{},"latest":{"065325e1f3a390f1b238b00fdaf00001 step":1780272030000,"065325e1f3a3928e7f6755d70699b10a fragile":1780272030000,"065325e1f3a3878fdf0bb71a3271a034 failing":1780272030000},"writes":["writer-31508-64db682d:45"]}');
INSERT INTO public.fastapi_cron_records VALUES (9103553751978467423, 0, 'activity/tags', 'writer-31508-64db682d:45', '', '{"sums":{},"latest":{"order":1780272031000},"writes":["writer-31508-64db682d:45"]}');
INSERT INTO public.fastapi_cron_records VALUES (9103553751978467423, 0, 'journal/065325e1f3a3844cfaa0bde9344465dd/log/call/a6a4206d70f4367b54ec26a1e44af902', 'writer-31508-64db682d:43', '', '{"kind":"wait","name":"Freigabe ✓","number":4,"began":1780272031000,"after":["97640541c4ccc1b019eb44f4bf394d9e"]}');
INSERT INTO public.fastapi_cron_records VALUES (6874919543183045337, 48239325043805, 'identity', 'writer-31508-604b645a:7', 'e:', '');
INSERT INTO public.fastapi_cron_records VALUES (6874919543183045337, 1780876800000, 'job/digest:Zoë', 'writer-31508-604b645a:8', 'acron:greet', '[1780272030000,1780876800000,0,0,[],253402000000000,false,""]
{"kind":"cron","expression":"0 9 * * mon","timezone":"Asia/Tokyo","target":"greet","args":"{\"name\":\"Zoë\"}","added":true}');
INSERT INTO public.fastapi_cron_records VALUES (6874919543183045337, 253402000000000, 'job/muted', 'writer-31508-604b645a:11', 'ainterval:greet', '[1780272030000,1780275630000,0,0,[],253402000000000,false,"stopped"]
{"kind":"interval","expression":"every 1 hour","target":"greet","args":"{\"name\":\"muted\"}","added":true}');
INSERT INTO public.fastapi_cron_records VALUES (6874919543183045337, 1780358430000, 'job/soon', 'writer-31508-604b645a:12', 'atimeout:greet', '[1780272030000,1780358430000,0,0,[],253402000000000,false,""]
{"kind":"timeout","expression":"in 1 day","target":"greet","args":"{\"name\":\"soon\"}","added":true}');
INSERT INTO public.fastapi_cron_records VALUES (6874919543183045337, 4933872030000, 'job/distant', 'writer-31508-604b645a:13', 'atimeout:greet', '[1780272030000,4933872030000,0,0,[],253402000000000,false,""]
{"kind":"timeout","expression":"in 5214 weeks 2 days","target":"greet","args":"{\"name\":\"distant\"}","added":true}');
INSERT INTO public.fastapi_cron_records VALUES (6874919543183045337, 0, 'limit/scarce', 'writer-31508-604b645a:17', '', '{"holders":{"065325e1f3a3820f593ee18182712da8":["","new",1780272030000]},"starts":{"4933872030000":1}}');
INSERT INTO public.fastapi_cron_records VALUES (6874919543183045337, 0, 'totals/greet', 'writer-31508-604b645a:22', '', '{"sums":{"cancelled":1.0},"latest":{"cancelled":1780272030000},"writes":["writer-31508-604b645a:22"]}');
INSERT INTO public.fastapi_cron_records VALUES (6874919543183045337, 0, 'totals/scarce', 'writer-31508-604b645a:22', '', '{"sums":{"lateness":0.0,"lateness/0":1.0,"succeeded":1.0,"duration":0.0,"duration/0":1.0},"latest":{"succeeded":1780272030000},"writes":["writer-31508-604b645a:22"]}');
INSERT INTO public.fastapi_cron_records VALUES (6874919543183045337, 0, 'totals/second_try', 'writer-31508-604b645a:22', '', '{"sums":{"lateness":0.0,"lateness/0":1.0,"retried":1.0,"duration":0.0,"duration/0":1.0},"latest":{"retried":1780272030000},"writes":["writer-31508-604b645a:22"]}');
INSERT INTO public.fastapi_cron_records VALUES (6874919543183045337, 0, 'totals/nightly', 'writer-31508-604b645a:28', '', '{"sums":{"lateness":0.0,"lateness/0":1.0,"succeeded":1.0,"duration":0.0,"duration/0":1.0},"latest":{"succeeded":1780275600000},"writes":["writer-31508-604b645a:28"]}');
INSERT INTO public.fastapi_cron_records VALUES (6874919543183045337, 0, 'labeller', 'writer-31508-604b645a:25', '', '{"departure":0,"before":null,"done":true}');
INSERT INTO public.fastapi_cron_records VALUES (6874919543183045337, 0, 'totals/broken', 'writer-31508-604b645a:26', '', '{"sums":{"lateness":0.0,"lateness/0":1.0,"retried":1.0,"duration":0.0,"duration/0":2.0,"failed":1.0},"latest":{"retried":1780272030000,"failed":1780272090000},"writes":["writer-31508-604b645a:22","writer-31508-604b645a:26"]}');
INSERT INTO public.fastapi_cron_records VALUES (6874919543183045337, 0, 'job/nightly', 'writer-31508-604b645a:27', '', '[1780272030000,1780362000000,1780275600000,0,[],253402000000000,false,""]
{"kind":"cron","expression":"0 3 * * *","timezone":"Europe/Berlin"}');
INSERT INTO public.fastapi_cron_records VALUES (6874919543183045337, 1780286430000, 'job/poll', 'writer-31508-604b645a:37', 'ainterval:bill', '[1780272030000,1780286430000,1780279230000,1,[],253402000000000,false,""]
{"kind":"interval","expression":"every 2 hours","max_executions":3,"target":"bill","args":"{\"order\":{\"item\":\"Zoë''s \\\"茶\\\" 🍵 100% \\\\ :name\\n;\",\"price\":\"4.50\",\"placed\":\"2026-05-31T12:00:00Z\"}}","added":true}');
INSERT INTO public.fastapi_cron_records VALUES (6874919543183045337, 0, 'job/launch', 'writer-31508-604b645a:33', '', '[1780272030000,253402000000000,1780279200000,0,[],253402000000000,false,""]
{"kind":"timeout","expression":"2026-06-01t02:00:00z"}');
INSERT INTO public.fastapi_cron_records VALUES (6874919543183045337, 1780876890000, 'dead/251621727910000/writer-31508-604b645a', 'writer-31508-604b645a', 'z:', '{"id":"writer-31508-604b645a","host":"writer","pid":31508,"started":1780272030000,"seen":1780272090000,"expires":1780272100000,"work":true,"queues":null,"running":0,"digest":"dd90c6b4c3833db292739595965142cb","off":[],"problems":[],"format":2,"busy":{}}');
INSERT INTO public.fastapi_cron_records VALUES (6874919543183045337, 0, 'pause/held ✋', 'paused', 'p:held ✋', '');
INSERT INTO public.fastapi_cron_records VALUES (6874919543183045337, 0, 'totals/halted', 'writer-31508-604b645a:31', '', '{"sums":{"lateness":0.0,"lateness/0":1.0,"succeeded":1.0,"duration":0.0,"duration/0":1.0},"latest":{"succeeded":1780275630000},"writes":["writer-31508-604b645a:31"]}');
INSERT INTO public.fastapi_cron_records VALUES (6874919543183045337, 0, 'totals/stuck', 'writer-31508-604b645a:45', '', '{"sums":{"lateness":0.0,"lateness/0":1.0,"retried":1.0,"duration":0.0,"duration/0":1.0,"overlap":2.0},"latest":{"retried":1780275630000,"overlap":1780282830000},"writes":["writer-31508-604b645a:31","writer-31508-604b645a:41","writer-31508-604b645a:45"]}');
INSERT INTO public.fastapi_cron_records VALUES (6874919543183045337, 1780880430000, 'dead/251621724370000/writer-31508-604b645a', 'writer-31508-604b645a', 'z:', '{"id":"writer-31508-604b645a","host":"writer","pid":31508,"started":1780272030000,"seen":1780275630000,"expires":1780275640000,"work":true,"queues":null,"running":0,"digest":"dd90c6b4c3833db292739595965142cb","off":[],"problems":[],"format":2,"busy":{}}');
INSERT INTO public.fastapi_cron_records VALUES (6874919543183045337, 253402000000000, 'job/halted', 'writer-31508-604b645a:32', 'd:halted', '[1780272030000,1780279230000,1780275630000,0,[],253402000000000,false,"stopped"]
{"kind":"interval","expression":"every 1 hour"}');
INSERT INTO public.fastapi_cron_records VALUES (6874919543183045337, 0, 'job/configured', 'writer-31508-604b645a:33', '', '[1780272030000,1780365600000,1780279200000,0,[],253402000000000,false,""]
{"kind":"cron","expression":"0 2 * * *","target":"greet","args":"{\"name\":\"settings\"}"}');
INSERT INTO public.fastapi_cron_records VALUES (6874919543183045337, 0, 'limit/export', 'writer-31508-604b645a:48', '', '{"holders":{"065328d0f861864e5c5c3ace668f9bc4":["ebe556104870115cf88fb5577892cd9b","new",1780284630000]},"starts":{}}');
INSERT INTO public.fastapi_cron_records VALUES (6874919543183045337, 0, 'totals/bill', 'writer-31508-604b645a:41', '', '{"sums":{"lateness":0.0,"lateness/0":2.0,"succeeded":2.0,"duration":0.0,"duration/0":2.0},"latest":{"succeeded":1780279230000},"writes":["writer-31508-604b645a:22","writer-31508-604b645a:41"]}');
INSERT INTO public.fastapi_cron_records VALUES (6874919543183045337, 0, 'totals/export', 'writer-31508-604b645a:51', '', '{"sums":{"lateness":0.0,"lateness/0":1.0},"latest":{},"writes":["writer-31508-604b645a:51"]}');
INSERT INTO public.fastapi_cron_records VALUES (6874919543183045337, 0, 'job/capped', 'writer-31508-604b645a:42', '', '[1780272030000,1780286430000,1780282830000,3,[],253402000000000,false,""]
{"kind":"interval","expression":"every 1 hour","missed":"all","max_executions":5}');
INSERT INTO public.fastapi_cron_records VALUES (6874919543183045337, 0, 'job/stuck', 'writer-31508-604b645a:44', '', '[1780272030000,1780286430000,1780282830000,0,[],253402000000000,false,""]
{"kind":"interval","expression":"every 1 hour"}');
INSERT INTO public.fastapi_cron_records VALUES (6874919543183045337, 0, 'totals/capped', 'writer-31508-604b645a:45', '', '{"sums":{"lateness":0.0,"lateness/0":3.0,"succeeded":3.0,"duration":0.0,"duration/0":3.0},"latest":{"succeeded":1780282830000},"writes":["writer-31508-604b645a:31","writer-31508-604b645a:41","writer-31508-604b645a:45"]}');
INSERT INTO public.fastapi_cron_records VALUES (6874919543183045337, 0, 'totals/configured', 'writer-31508-604b645a:34', '', '{"sums":{"lateness":0.0,"lateness/0":1.0,"succeeded":1.0,"duration":0.0,"duration/0":1.0},"latest":{"succeeded":1780279200000},"writes":["writer-31508-604b645a:34"]}');
INSERT INTO public.fastapi_cron_records VALUES (6874919543183045337, 0, 'totals/launch', 'writer-31508-604b645a:34', '', '{"sums":{"lateness":0.0,"lateness/0":1.0,"succeeded":1.0,"duration":0.0,"duration/0":1.0},"latest":{"succeeded":1780279200000},"writes":["writer-31508-604b645a:34"]}');
INSERT INTO public.fastapi_cron_records VALUES (6874919543183045337, 1780884030000, 'dead/251621720770000/writer-31508-604b645a', 'writer-31508-604b645a', 'z:', '{"id":"writer-31508-604b645a","host":"writer","pid":31508,"started":1780272030000,"seen":1780279230000,"expires":1780279240000,"work":true,"queues":null,"running":0,"digest":"dd90c6b4c3833db292739595965142cb","off":[],"problems":[],"format":2,"busy":{}}');
INSERT INTO public.fastapi_cron_records VALUES (6874919543183045337, 0, 'inventory/writer-31508-604b645a', 'writer-31508-604b645a', '', '{"jobs":{"default":["bill","second_try","broken","export","scarce","nightly","capped","halted","stuck","launch"],"mail":["greet"]},"rules":{"{\"kind\":\"cron\",\"expression\":\"0 3 * * *\",\"timezone\":\"Europe/Berlin\"}":["nightly"],"{\"kind\":\"interval\",\"expression\":\"every 1 hour\",\"missed\":\"all\",\"max_executions\":5}":["capped"],"{\"kind\":\"interval\",\"expression\":\"every 1 hour\"}":["halted","stuck"],"{\"kind\":\"timeout\",\"expression\":\"2026-06-01t02:00:00z\"}":["launch"],"{\"kind\":\"cron\",\"expression\":\"0 2 * * *\",\"target\":\"greet\",\"args\":\"{\\\"name\\\":\\\"settings\\\"}\"}":["configured"]},"local":[],"packages":{"tests":["bill","greet","second_try","broken","export","scarce","nightly","capped","halted","stuck","launch"]},"title":"FastAPI","workflows":[]}');
INSERT INTO public.fastapi_cron_records VALUES (6874919543183045337, 0, 'node/writer-31508-604b645a', 'writer-31508-604b645a', '', '{"id":"writer-31508-604b645a","host":"writer","pid":31508,"started":1780272030000,"seen":1780284633000,"expires":1780284643000,"work":true,"queues":null,"running":1,"digest":"dd90c6b4c3833db292739595965142cb","off":[],"problems":[],"format":2,"busy":{}}');
INSERT INTO public.fastapi_cron_runs VALUES (1250053398814868484, 4933872030000, 1780272030000, 0, '065325e1f3a3805e8e9aa0298f754671', 'queued', 'new', '1d4a9121da0e79e655e3ed0b9f48b442', 't4:mailgreet', 'greet', 'mail', '', '{"ready":4933872030000,"unique":"1d4a9121da0e79e655e3ed0b9f48b442"}', '{"name":"neighbour"}');
INSERT INTO public.fastapi_cron_runs VALUES (9103553751978467423, 65130772000000, 1780272030000, 0, '065325e1f3a383a042debc101201bdfa', 'queued', 'new', 'af4c096c43d2c92964d14599b44ffcdf', 'k:4df0ce75ee4316747a4de593ba13efc6', 'hourly', 'held', '', '{"fire":1780272000000,"zone":"UTC","unique":"4df0ce75ee4316747a4de593ba13efc6","backfilled":true,"guarded":true,"brief":true,"place":["2t4:heldhourly",0,1780272030000]}', '{}');
INSERT INTO public.fastapi_cron_runs VALUES (9103553751978467423, 65130768400000, 1780272030000, 0, '065325e1f3a382564d6280bda6baaaca', 'queued', 'new', 'f1fee8d1114bd6efae95286746294cff', 'k:4df0ce75ee4316747a4de593ba13efc6', 'hourly', 'held', '', '{"fire":1780268400000,"zone":"UTC","unique":"4df0ce75ee4316747a4de593ba13efc6","backfilled":true,"guarded":true,"brief":true,"place":["2t4:heldhourly",0,1780272030000]}', '{}');
INSERT INTO public.fastapi_cron_runs VALUES (9103553751978467423, 4933872030000, 1780272030000, 0, '065325e1f3a38b49128646cdafa75ec6', 'queued', 'writer-31508-64db682d:6', '730b3c6c08ad341b60627b4648c30863', '2t7:defaultstep', 'step', 'default', '', '{"ready":4933872030000,"unique":"730b3c6c08ad341b60627b4648c30863","guarded":true,"new_args":"{\"name\":\"latest\"}","context":""}', '{"name":"earlier"}');
INSERT INTO public.fastapi_cron_runs VALUES (9103553751978467423, 1780272030000, 1780272030000, 0, '065325e1f3a38edc08d1fba13e9b250a', 'queued', 'new', '', '2t4:heldstep', 'step', 'held', '', '{"guarded":true,"expires":86400000,"expires_at":1780358430000}', '{"name":"expiring"}');
INSERT INTO public.fastapi_cron_runs VALUES (9103553751978467423, 1780272030000, 1780272030000, 0, '065325e1f3a3817f5dde027fcf9a6148', 'queued', 'writer-31508-64db682d:9', '4df0ce75ee4316747a4de593ba13efc6', '2t4:heldhourly', 'hourly', 'held', '', '{"fire":1780264800000,"zone":"UTC","unique":"4df0ce75ee4316747a4de593ba13efc6","brief":true,"backfilled":true,"guarded":true,"place":null}', '{}');
INSERT INTO public.fastapi_cron_runs VALUES (9103553751978467423, 258335872030001, 1780272030000, 0, '065325e1f3a38d0713c8f91d4e5d1799', 'succeeded', 'writer-31508-64db682d:8.', 'cfe17cd02b535fa23521d14e8bdd9e87', '2t7:defaultstep', 'step', 'default', '', '{"unique":"cfe17cd02b535fa23521d14e8bdd9e87","guarded":true,"unique_until":4933872030000,"result":"{\"result\":\"ONCE\"}","log":[[1,"writer-31508-64db682d",1780272030000,1780272030000,"succeeded",null,null]]}', '{"name":"once"}');
INSERT INTO public.fastapi_cron_runs VALUES (9103553751978467423, 1780272030000, 1780272030000, 0, '065325e1f3a388c4f51d3ba956407fdd', 'queued', 'writer-31508-64db682d:17', '', '2t4:heldpost', 'post', 'held', '5267f091042bba704608bf2684783337', '{"guarded":true,"place":null,"order":"84f7160b89feca9d0a05604500c46a82"}', '{"account":1,"entry":0}');
INSERT INTO public.fastapi_cron_runs VALUES (9103553751978467423, 1798915123962, 1780272030000, 0, '065325e1f3a389c557c4443ba8f4c313', 'queued', 'writer-31508-64db682d:17', '', '~o84f7160b89feca9d0a05604500c46a82', 'post', 'held', '5267f091042bba704608bf2684783337', '{"guarded":true,"place":["2t4:heldpost",0,1780272030000],"order":"84f7160b89feca9d0a05604500c46a82"}', '{"account":1,"entry":1}');
INSERT INTO public.fastapi_cron_runs VALUES (9103553751978467423, 1798915123962, 1780272030000, 0, '065325e1f3a38a6dff6a0cd4f357e13e', 'queued', 'writer-31508-64db682d:17', '', '~o84f7160b89feca9d0a05604500c46a82', 'post', 'held', '5267f091042bba704608bf2684783337', '{"guarded":true,"place":["2t4:heldpost",0,1780272030000],"order":"84f7160b89feca9d0a05604500c46a82"}', '{"account":1,"entry":2}');
INSERT INTO public.fastapi_cron_runs VALUES (9103553751978467423, 255182358430001, 1780272030000, 0, '065325e1f3a38f3a502eb2fe3d5e6271', 'succeeded', 'writer-31508-64db682d:12.', '', '2t7:defaultstep', 'step', 'default', '', '{"guarded":true,"tags":{"order":"Zoë''s \"茶\" 🍵 100% \\ :name\n;"},"origin":["065325e1f3a3844cfaa0bde9344465dd","4b1d9d215ddcf72efce17d25144dd1ac",null,0,[]],"result":"{\"result\":\"CHARGE\"}","log":[[1,"writer-31508-64db682d",1780272030000,1780272030000,"succeeded",null,null]]}', '{"name":"charge"}');
INSERT INTO public.fastapi_cron_runs VALUES (9103553751978467423, 255182358430001, 1780272030000, 0, '065325e1f3a391d9b782fa265213a7c3', 'succeeded', 'writer-31508-64db682d:15.', '', '2t7:defaultstep', 'step', 'default', '', '{"guarded":true,"origin":["065325e1f3a3878fdf0bb71a3271a034","8969611dccd916a7503881de5274664f",null,0,[]],"result":"{\"result\":\"KEPT\"}","log":[[1,"writer-31508-64db682d",1780272030000,1780272030000,"succeeded",null,null]]}', '{"name":"kept"}');
INSERT INTO public.fastapi_cron_runs VALUES (9103553751978467423, 1780358430000, 1780272030000, 0, '065325e1f3a386691cba5b06257cf927', 'queued', 'writer-31508-64db682d:31', '', '3t7:defaultfan_out', 'fan_out', 'default', '', '{"log":[[1,"writer-31508-64db682d",1780272030000,1780272030000,"deferred",null,null]],"progress":66.66666666666667,"message":"step: 2 of 3","saved":"","error":null,"guarded":true,"workflow":true,"waiting_for":"map step","entries":1}', '{}');
INSERT INTO public.fastapi_cron_runs VALUES (9103553751978467423, 255184864030001, 1780272030000, 0, '065325e1f3a3928e7f6755d70699b10a', 'failed', 'writer-31508-64db682d:30.', '', '2t7:defaultfragile', 'fragile', 'default', '', '{"guarded":true,"origin":["065325e1f3a3878fdf0bb71a3271a034","f1cc23dc7a10474f00e4bcdacf4af2a2",null,0,[]],"error":"LookupError: Zoë''s \"茶\" 🍵 100% \\ :name\n;","log":[[1,"writer-31508-64db682d",1780272030000,1780272030000,"failed","LookupError: Zoë''s \"茶\" 🍵 100% \\ :name\n;","Traceback (most recent call last):\n  File \"/app/fastapi_cron/_engine/runs/runner.py\", line 219, in _execute\n    result = await call(job.code, self._injector, attempt, kwargs)\n             ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"/app/tests/stored/features.py\", line 28, in fragile\n    raise LookupError(AWKWARD)\nLookupError: Zoë''s \"茶\" 🍵 100% \\ :name\n;\n"]],"spent":1,"failures":1,"error_type":"LookupError"}', '{}');
INSERT INTO public.fastapi_cron_runs VALUES (9103553751978467423, 255184864030001, 1780272030000, 0, '065325e1f3a3878fdf0bb71a3271a034', 'failed', 'writer-31508-64db682d:32.', '', '3t7:defaultfailing', 'failing', 'default', '', '{"log":[[1,"writer-31508-64db682d",1780272030000,1780272030000,"deferred",null,null],[1,"writer-31508-64db682d",1780272030000,1780272030000,"deferred",null,null],[1,"writer-31508-64db682d",1780272030000,1780272030000,"failed","StepFailedError: the step fragile (run 065325e1f3a3928e7f6755d70699b10a) ended with LookupError: Zoë''s \"茶\" 🍵 100% \\ :name\n;","Traceback (most recent call last):\n  File \"/app/fastapi_cron/_engine/runs/runner.py\", line 219, in _execute\n    result = await call(job.code, self._injector, attempt, kwargs)\n             ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"/app/fastapi_cron/_jobs/call.py\", line 32, in _call_in_scope\n    result = await _resolve_and_call(code, injector, scope, execution, kwargs)\n             ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"/app/fastapi_cron/_jobs/call.py\", line 64, in _resolve_and_call\n    result = await result\n             ^^^^^^^^^^^^\n  File \"/app/tests/stored/features.py\", line 47, in failing\n    return await flow.using(key=7).step(step, \"kept\"), await flow.step(fragile)\n                                                       ^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"/app/fastapi_cron/flow.py\", line 107, in step\n    return await self._answer(self._single(Step, task, args, kwargs))\n           ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"/app/fastapi_cron/_engine/flows/replay.py\", line 118, in call\n    return call.outcome()\n           ^^^^^^^^^^^^^^\n  File \"/app/fastapi_cron/_engine/flows/steps.py\", line 136, in outcome\n    raise value\nfastapi_cron.errors.StepFailedError: the step fragile (run 065325e1f3a3928e7f6755d70699b10a) ended with LookupError: Zoë''s \"茶\" 🍵 100% \\ :name\n;\n"]],"error":"StepFailedError: the step fragile (run 065325e1f3a3928e7f6755d70699b10a) ended with LookupError: Zoë''s \"茶\" 🍵 100% \\ :name\n;","guarded":true,"workflow":true,"waiting_for":null,"entries":0,"spent":1,"failures":1,"handled":null}', '{}');
INSERT INTO public.fastapi_cron_runs VALUES (9103553751978467423, 1780272031000, 1780272031000, 0, '065325e1f3a3844cfaa0bde9344465dd', 'queued', 'writer-31508-64db682d:42.', '', '~w', 'approve', 'default', '', '{"log":[[1,"writer-31508-64db682d",1780272030000,1780272030000,"deferred",null,null],[1,"writer-31508-64db682d",1780272030000,1780272030000,"deferred",null,null],[1,"writer-31508-64db682d",1780272031000,1780272031000,"deferred",null,null],[1,"writer-31508-64db682d",1780272031000,1780272031000,"deferred",null,null],[1,"writer-31508-64db682d",1780272031000,1780272031000,"deferred",null,null]],"error":null,"guarded":true,"tags":{"order":"Zoë''s \"茶\" 🍵 100% \\ :name\n;"},"workflow":true,"waiting_for":"signal Freigabe ✓","entries":5,"place":["3t7:defaultapprove",0,1780272031000]}', '{}');
INSERT INTO public.fastapi_cron_runs VALUES (9103553751978467423, 4933872030000, 1780272030000, 0, '065325e1f3a390f1b238b00fdaf00001', 'queued', 'writer-31508-64db682d:24.', '', '2t7:defaultstep', 'step', 'default', '', '{"guarded":true,"origin":["065325e1f3a386691cba5b06257cf927","45bb5d0ef44c6b133d6d7d85a08c8c19",1,0,[]],"error":"ConnectionError","log":[[1,"writer-31508-64db682d",1780272030000,1780272030000,"failed","ConnectionError","Traceback (most recent call last):\n  File \"/app/fastapi_cron/_engine/runs/runner.py\", line 219, in _execute\n    result = await call(job.code, self._injector, attempt, kwargs)\n             ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"/app/tests/stored/features.py\", line 21, in step\n    raise ConnectionError\nConnectionError\n"]],"spent":1,"failures":1}', '{"name":"late"}');
INSERT INTO public.fastapi_cron_runs VALUES (9103553751978467423, 255182358430001, 1780272030000, 0, '065325e1f3a390f1b238b00fdaf00000', 'succeeded', 'writer-31508-64db682d:24.', '', '2t7:defaultstep', 'step', 'default', '', '{"guarded":true,"origin":["065325e1f3a386691cba5b06257cf927","45bb5d0ef44c6b133d6d7d85a08c8c19",0,0,[]],"result":"{\"result\":\"EARLY\"}","log":[[1,"writer-31508-64db682d",1780272030000,1780272030000,"succeeded",null,null]]}', '{"name":"early"}');
INSERT INTO public.fastapi_cron_runs VALUES (9103553751978467423, 255182358430001, 1780272030000, 0, '065325e1f3a390f1b238b00fdaf00002', 'succeeded', 'writer-31508-64db682d:24.', '', '2t7:defaultstep', 'step', 'default', '', '{"guarded":true,"origin":["065325e1f3a386691cba5b06257cf927","45bb5d0ef44c6b133d6d7d85a08c8c19",2,0,[]],"result":"{\"result\":\"LAST\"}","log":[[1,"writer-31508-64db682d",1780272030000,1780272030000,"succeeded",null,null]]}', '{"name":"last"}');
INSERT INTO public.fastapi_cron_runs VALUES (9103553751978467423, 1780358431000, 1780272031000, 0, '065325e202e5c0d7752ceeedf14e3a3f', 'succeeded', 'writer-31508-64db682d:39.', '', 't7:defaultstep', 'step', 'default', '', '{"result":"{\"result\":\"STARTED\"}","log":[[1,"writer-31508-64db682d",1780272031000,1780272031000,"succeeded",null,null]]}', '{"name":"started"}');
INSERT INTO public.fastapi_cron_runs VALUES (6874919543183045337, 1782864030000, 1780272030000, 0, '065325e1f3a3845d55fc61b3c0bbfce3', 'cancelled', 'writer-31508-604b645a:14.', '', 't4:mailgreet', 'greet', 'mail', '', '{"ready":1780275630000,"result":null,"result_error":null}', '{"name":"cancelled"}');
INSERT INTO public.fastapi_cron_runs VALUES (6874919543183045337, 4933872030000, 1780272030000, 0, '065325e1f3a381fdab22ae1ae946a6f4', 'queued', 'writer-31508-604b645a:16.', '', 't7:defaultsecond_try', 'second_try', 'default', '', '{"saved":"{\"page\":7}","error":"ConnectionError: zu früh","log":[[1,"writer-31508-604b645a",1780272030000,1780272030000,"failed","ConnectionError: zu früh","Traceback (most recent call last):\n  File \"/app/fastapi_cron/_engine/runs/runner.py\", line 219, in _execute\n    result = await call(job.code, self._injector, attempt, kwargs)\n             ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"/app/tests/stored/jobs.py\", line 48, in second_try\n    raise ConnectionError(\"zu früh\")\nConnectionError: zu früh\n"]],"spent":1,"failures":1}', '{}');
INSERT INTO public.fastapi_cron_runs VALUES (6874919543183045337, 1782864090000, 1780272090000, 0, '065325e1f3a380f2caedf99c77683b19', 'failed', 'writer-31508-604b645a:23.', '', 't7:defaultbroken', 'broken', 'default', '', '{"spent":2,"failures":2,"log":[[1,"writer-31508-604b645a",1780272030000,1780272030000,"failed","ValueError: Zoë''s \"茶\" 🍵 100% \\ :name\n;","Traceback (most recent call last):\n  File \"/app/fastapi_cron/_engine/runs/runner.py\", line 219, in _execute\n    result = await call(job.code, self._injector, attempt, kwargs)\n             ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"/app/tests/stored/jobs.py\", line 54, in broken\n    raise ValueError(AWKWARD)\nValueError: Zoë''s \"茶\" 🍵 100% \\ :name\n;\n"],[2,"writer-31508-604b645a",1780272090000,1780272090000,"failed","ValueError: Zoë''s \"茶\" 🍵 100% \\ :name\n;","Traceback (most recent call last):\n  File \"/app/fastapi_cron/_engine/runs/runner.py\", line 219, in _execute\n    result = await call(job.code, self._injector, attempt, kwargs)\n             ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"/app/tests/stored/jobs.py\", line 54, in broken\n    raise ValueError(AWKWARD)\nValueError: Zoë''s \"茶\" 🍵 100% \\ :name\n;\n"]],"error":"ValueError: Zoë''s \"茶\" 🍵 100% \\ :name\n;"}', '{}');
INSERT INTO public.fastapi_cron_runs VALUES (6874919543183045337, 253401999999999, 1780275630000, 0, '065326b8874780daa3e1e3d185ffa837', 'succeeded', 'writer-31508-604b645a:30.', '', 'i7:defaultcapped', 'capped', 'default', '', '{"fire":1780275630000,"zone":"UTC","unique":"2bfe14cdff8c6b99b2d3f5526096fd66","follows":true,"brief":false,"log":[[1,"writer-31508-604b645a",1780275630000,1780275630000,"succeeded",null,null]]}', '{}');
INSERT INTO public.fastapi_cron_runs VALUES (6874919543183045337, 253401999999999, 1780275630000, 0, '065326b887478152b40cb42acfcfb180', 'succeeded', 'writer-31508-604b645a:30.', '', 'i7:defaulthalted', 'halted', 'default', '', '{"fire":1780275630000,"zone":"UTC","unique":"8771876e8fb93173445deaf26b1f9bd0","log":[[1,"writer-31508-604b645a",1780275630000,1780275630000,"succeeded",null,null]]}', '{}');
INSERT INTO public.fastapi_cron_runs VALUES (6874919543183045337, 128481358430000, 1780272030000, 0, '065325e1f3a3820f593ee18182712da8', 'succeeded', 'writer-31508-604b645a:16.', '', 't7:defaultscarce', 'scarce', 'default', '', '{"log":[[1,"writer-31508-604b645a",1780272030000,1780272030000,"succeeded",null,null]]}', '{}');
INSERT INTO public.fastapi_cron_runs VALUES (6874919543183045337, 1780358430000, 1780272030000, 0, '065325e1f3a383d4a3649a3251c3e46e', 'succeeded', 'writer-31508-604b645a:16.', '', 't7:defaultbill', 'bill', 'default', '', '{"saved":"","progress":100.0,"message":"bezahlt ✓","result":"{\"result\":{\"item\":\"Zoë''s \\\"茶\\\" 🍵 100% \\\\ :name\\n;\",\"price\":\"4.50\",\"placed\":\"2026-05-31T12:00:00Z\"}}","log":[[1,"writer-31508-604b645a",1780272030000,1780272030000,"succeeded",null,null]]}', '{"order":{"item":"Zoë''s \"茶\" 🍵 100% \\ :name\n;","price":"4.50","placed":"2026-05-31T12:00:00Z"}}');
INSERT INTO public.fastapi_cron_runs VALUES (6874919543183045337, 253402000000000, 1780275600000, 0, '065326b6bd8400f0583f7c7cb84cc559', 'succeeded', 'writer-31508-604b645a:27.', '', 'c7:defaultnightly', 'nightly', 'default', '', '{"fire":1780275600000,"zone":"Europe/Berlin","unique":"dd207a001a6aa370703baa5c41fc6305","result":"{\"result\":{\"$zones\":{\"1780275600.0\":[\"Europe/Berlin\"]}},\"result\":\"2026-06-01T03:00:00+02:00\"}","log":[[1,"writer-31508-604b645a",1780275600000,1780275600000,"succeeded",null,null]]}', '{}');
INSERT INTO public.fastapi_cron_runs VALUES (6874919543183045337, 253401999999999, 1780279230000, 0, '0653278f1aeb808dcac26e5ee8bc130b', 'succeeded', 'writer-31508-604b645a:35.', '', 'i7:defaultcapped', 'capped', 'default', '', '{"fire":1780279230000,"zone":"UTC","unique":"2bfe14cdff8c6b99b2d3f5526096fd66","follows":true,"brief":false,"log":[[1,"writer-31508-604b645a",1780279230000,1780279230000,"succeeded",null,null]]}', '{}');
INSERT INTO public.fastapi_cron_runs VALUES (6874919543183045337, 1782871230000, 1780279230000, 0, '0653278f1aeb847f3fe45427bce79b71', 'skipped', 'new', '', 'i7:defaultstuck', 'stuck', 'default', '', '{"fire":1780279230000,"zone":"UTC","error":"skipped, as the previous run has not finished. Set overlap=\"queue\" or \"allow\" to run such fires","message":"execution:overlap"}', '{}');
INSERT INTO public.fastapi_cron_runs VALUES (6874919543183045337, 253401999999999, 1780282830000, 0, '06532865ae8f802911b79639b981dae8', 'succeeded', 'writer-31508-604b645a:42.', '', 'i7:defaultcapped', 'capped', 'default', '', '{"fire":1780282830000,"zone":"UTC","unique":"2bfe14cdff8c6b99b2d3f5526096fd66","follows":true,"brief":false,"log":[[1,"writer-31508-604b645a",1780282830000,1780282830000,"succeeded",null,null]]}', '{}');
INSERT INTO public.fastapi_cron_runs VALUES (6874919543183045337, 1782874830000, 1780282830000, 0, '06532865ae8f8301705e1aefd6d37f85', 'skipped', 'new', '', 'i7:defaultstuck', 'stuck', 'default', '', '{"fire":1780282830000,"zone":"UTC","error":"skipped, as the previous run has not finished. Set overlap=\"queue\" or \"allow\" to run such fires","message":"execution:overlap"}', '{}');
INSERT INTO public.fastapi_cron_runs VALUES (6874919543183045337, 1780284630000, 1780284630000, 5, '065328d0f86181a29451066cb60bd91e', 'queued', 'new', '', 't6:held ✋greet', 'greet', 'held ✋', '', '{}', '{"name":"high"}');
INSERT INTO public.fastapi_cron_runs VALUES (6874919543183045337, 4933884630000, 1780284630000, 0, '065328d0f861833d3219a462ec9d043e', 'queued', 'new', 'c8771fb205b0aff2f60ecfe6cd323018', 't4:mailgreet', 'greet', 'mail', '', '{"ready":4933884630000,"unique":"c8771fb205b0aff2f60ecfe6cd323018"}', '{"name":"unique"}');
INSERT INTO public.fastapi_cron_runs VALUES (6874919543183045337, 1780288230000, 1780284630000, 0, '065328d0f861853ba076b673237a48c8', 'queued', 'new', '', 't4:mailgreet', 'greet', 'mail', '', '{"context":"{\"request_id\":[\"json\",\"req-ü\"]}","ready":1780288230000}', '{"name":"Zoë''s \"茶\" 🍵 100% \\ :name\n;"}');
INSERT INTO public.fastapi_cron_runs VALUES (6874919543183045337, 4933875630000, 1780275630000, 0, '065326b88747822da4d646ab688f98f7', 'queued', 'writer-31508-604b645a:30.', 'd21761f6cabb524a31cb3ab0f5190f5c', 'i7:defaultstuck', 'stuck', 'default', '', '{"fire":1780275630000,"zone":"UTC","unique":"d21761f6cabb524a31cb3ab0f5190f5c","error":"RuntimeError: not yet","log":[[1,"writer-31508-604b645a",1780275630000,1780275630000,"failed","RuntimeError: not yet","Traceback (most recent call last):\n  File \"/app/fastapi_cron/_engine/runs/runner.py\", line 219, in _execute\n    result = await call(job.code, self._injector, attempt, kwargs)\n             ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"/app/tests/stored/jobs.py\", line 86, in stuck\n    raise RuntimeError(\"not yet\")\nRuntimeError: not yet\n"]],"spent":1,"failures":1}', '{}');
INSERT INTO public.fastapi_cron_runs VALUES (6874919543183045337, 253401999999999, 1780279200000, 0, '0653278d5128009be4f10279829b848a', 'succeeded', 'writer-31508-604b645a:33.', '', 'o7:defaultlaunch', 'launch', 'default', '', '{"fire":1780279200000,"zone":"UTC","unique":"f854f034e4493baca6defa87115a030a","log":[[1,"writer-31508-604b645a",1780279200000,1780279200000,"succeeded",null,null]]}', '{}');
INSERT INTO public.fastapi_cron_runs VALUES (6874919543183045337, 253402000000000, 1780279200000, 0, '0653278d5128011b47c81637a688dba7', 'succeeded', 'writer-31508-604b645a:33.', '', 'c4:mailgreet', 'configured', 'mail', '', '{"fire":1780279200000,"zone":"UTC","unique":"fa0f2c5d480efa4262368b20460e4c28","result":"{\"result\":\"Hello, settings (-)\"}","log":[[1,"writer-31508-604b645a",1780279200000,1780279200000,"succeeded",null,null]]}', '{"name":"settings"}');
INSERT INTO public.fastapi_cron_runs VALUES (6874919543183045337, 253402000000000, 1780279230000, 0, '0653278f1aeb83b841d219de9c1eb38e', 'succeeded', 'writer-31508-604b645a:38.', '', 't7:defaultbill', 'poll', 'default', '', '{"fire":1780279230000,"zone":"UTC","unique":"40453d691db5b28f82b697071f34aa37","follows":true,"brief":false,"saved":"","progress":100.0,"message":"bezahlt ✓","result":"{\"result\":{\"item\":\"Zoë''s \\\"茶\\\" 🍵 100% \\\\ :name\\n;\",\"price\":\"4.50\",\"placed\":\"2026-05-31T12:00:00Z\"}}","log":[[1,"writer-31508-604b645a",1780279230000,1780279230000,"succeeded",null,null]]}', '{"order":{"item":"Zoë''s \"茶\" 🍵 100% \\ :name\n;","price":"4.50","placed":"2026-05-31T12:00:00Z"}}');
INSERT INTO public.fastapi_cron_runs VALUES (6874919543183045337, 1780284630000, 1780284630000, -1, '065328d0f86180f2734464da1a9a562b', 'queued', 'new', '', 't6:held ✋greet', 'greet', 'held ✋', '', '{}', '{"name":"low"}');
INSERT INTO public.fastapi_cron_runs VALUES (6874919543183045337, 1780284630000, 1780284630000, 0, '065328d0f86182b1f6ddeef46ef18941', 'queued', 'new', '', 't6:held ✋greet', 'greet', 'held ✋', '', '{}', '{"name":"plain"}');
INSERT INTO public.fastapi_cron_runs VALUES (6874919543183045337, 4933884630000, 1780284630000, 0, '065328d0f861848a103c5dd9f031c999', 'queued', 'new', '1d4a9121da0e79e655e3ed0b9f48b442', 't4:mailgreet', 'greet', 'mail', '', '{"ready":4933884630000,"unique":"1d4a9121da0e79e655e3ed0b9f48b442"}', '{"name":"committed"}');
INSERT INTO public.fastapi_cron_runs VALUES (6874919543183045337, 1780284643000, 1780284630000, 0, '065328d0f861864e5c5c3ace668f9bc4', 'running', 'writer-31508-604b645a:47+1', '', 't7:defaultexport', 'export', 'default', 'ebe556104870115cf88fb5577892cd9b', '{"saved":"{\"row\":[500,\"\\u00e9\"]}","progress":40.0,"message":"Zeile 500 …"}', '{"tenant":"Ünï"}');
INSERT INTO public.fastapi_cron_schema VALUES (1);
INSERT INTO public.fastapi_cron_schema VALUES (-2);
ALTER TABLE ONLY public.fastapi_cron_labels
    ADD CONSTRAINT fastapi_cron_labels_pkey PRIMARY KEY (space, label, id);
ALTER TABLE ONLY public.fastapi_cron_records
    ADD CONSTRAINT fastapi_cron_records_pkey PRIMARY KEY (name, space);
ALTER TABLE ONLY public.fastapi_cron_runs
    ADD CONSTRAINT fastapi_cron_runs_pkey PRIMARY KEY (id, space) WITH (fillfactor='33');
ALTER TABLE ONLY public.fastapi_cron_schema
    ADD CONSTRAINT fastapi_cron_schema_pkey PRIMARY KEY (version);
CREATE INDEX fastapi_cron_labels_run ON public.fastapi_cron_labels USING btree (id COLLATE "POSIX");
CREATE INDEX fastapi_cron_records_lane ON public.fastapi_cron_records USING btree (space, lane, due) WHERE (lane <> ''::text);
CREATE INDEX fastapi_cron_runs_expiry ON public.fastapi_cron_runs USING btree (space, state, due) WHERE ((state <> 'running'::text) AND (state <> 'queued'::text) AND (due < '253402000000000'::bigint));
CREATE INDEX fastapi_cron_runs_job ON public.fastapi_cron_runs USING btree (space, job, state, id COLLATE "POSIX") WHERE ((state <> 'running'::text) AND (job >= ''::text));
CREATE UNIQUE INDEX fastapi_cron_runs_key ON public.fastapi_cron_runs USING btree (run_key, space) WHERE (run_key <> ''::text);
CREATE INDEX fastapi_cron_runs_lane ON public.fastapi_cron_runs USING btree (space, lane, priority, due, id) INCLUDE (grp) WHERE ((state = 'queued'::text) AND (lane >= ''::text));
CREATE INDEX fastapi_cron_runs_late_expiry ON public.fastapi_cron_runs USING btree (space, state, due) WHERE ((state <> 'running'::text) AND (state <> 'queued'::text) AND (due > '253402000000000'::bigint));
CREATE INDEX fastapi_cron_runs_queue ON public.fastapi_cron_runs USING btree (space, state, queue, id COLLATE "POSIX") WHERE ((state <> 'running'::text) AND (queue >= ''::text));
CREATE INDEX fastapi_cron_runs_running ON public.fastapi_cron_runs USING btree (space, id COLLATE "POSIX") WHERE (state = 'running'::text);
CREATE INDEX fastapi_cron_runs_since ON public.fastapi_cron_runs USING btree (space, state, since) WHERE ((state <> 'running'::text) AND (state <> 'queued'::text) AND (token >= ''::text));
CREATE TRIGGER fastapi_cron_deleted AFTER DELETE ON public.fastapi_cron_runs REFERENCING OLD TABLE AS removed FOR EACH STATEMENT EXECUTE FUNCTION public.fastapi_cron_count();
CREATE TRIGGER fastapi_cron_inserted AFTER INSERT ON public.fastapi_cron_runs REFERENCING NEW TABLE AS added FOR EACH STATEMENT EXECUTE FUNCTION public.fastapi_cron_count();
CREATE TRIGGER fastapi_cron_truncated AFTER TRUNCATE ON public.fastapi_cron_runs FOR EACH STATEMENT EXECUTE FUNCTION public.fastapi_cron_count();
CREATE TRIGGER fastapi_cron_updated AFTER UPDATE ON public.fastapi_cron_runs REFERENCING OLD TABLE AS removed NEW TABLE AS added FOR EACH STATEMENT EXECUTE FUNCTION public.fastapi_cron_count();
