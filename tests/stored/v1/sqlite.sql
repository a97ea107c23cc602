BEGIN TRANSACTION;
CREATE TABLE fastapi_cron_counts (
            space INTEGER, queue TEXT, state TEXT, total INTEGER NOT NULL, PRIMARY KEY (space, queue, state)
        ) WITHOUT ROWID;
INSERT INTO "fastapi_cron_counts" VALUES(1,'mail','queued',1);
INSERT INTO "fastapi_cron_counts" VALUES(2,'default','failed',1);
INSERT INTO "fastapi_cron_counts" VALUES(2,'default','queued',2);
INSERT INTO "fastapi_cron_counts" VALUES(2,'default','skipped',2);
INSERT INTO "fastapi_cron_counts" VALUES(2,'default','succeeded',9);
INSERT INTO "fastapi_cron_counts" VALUES(2,'held ✋','queued',3);
INSERT INTO "fastapi_cron_counts" VALUES(2,'mail','cancelled',1);
INSERT INTO "fastapi_cron_counts" VALUES(2,'mail','queued',3);
INSERT INTO "fastapi_cron_counts" VALUES(2,'mail','succeeded',1);
CREATE TABLE fastapi_cron_records (
            space INTEGER NOT NULL, name TEXT NOT NULL, version TEXT NOT NULL, lane TEXT NOT NULL,
            due INTEGER NOT NULL, value TEXT NOT NULL);
INSERT INTO "fastapi_cron_records" VALUES(1,'inventory/writer-7089-5441277b','writer-7089-5441277b','',0,'{"jobs":{"default":["bill","second_try","broken","export","scarce","nightly","capped","halted","stuck","launch"],"mail":["greet"]},"rules":{"{\"kind\":\"cron\",\"expression\":\"0 3 * * *\",\"timezone\":\"Europe/Berlin\"}":["nightly"],"{\"kind\":\"interval\",\"expression\":\"every 1 hour\",\"missed\":\"all\",\"max_executions\":5}":["capped"],"{\"kind\":\"interval\",\"expression\":\"every 1 hour\"}":["halted","stuck"],"{\"kind\":\"timeout\",\"expression\":\"2026-06-01t02:00:00z\"}":["launch"],"{\"kind\":\"cron\",\"expression\":\"0 2 * * *\",\"target\":\"greet\",\"args\":\"{\\\"name\\\":\\\"settings\\\"}\"}":["configured"]},"local":[]}');
INSERT INTO "fastapi_cron_records" VALUES(1,'node/writer-7089-5441277b','writer-7089-5441277b','',0,'{"id":"writer-7089-5441277b","host":"writer","pid":7089,"started":1780272030000,"seen":1780272030000,"expires":1780272030000,"work":true,"queues":null,"running":0,"digest":"51518a67a29132627d289885bcc63278","off":[]}');
INSERT INTO "fastapi_cron_records" VALUES(1,'job/nightly','writer-7089-5441277b:1','',0,'[1780272030000,1780275600000,0,0,[],253402000000000,false,""]
{"kind":"cron","expression":"0 3 * * *","timezone":"Europe/Berlin"}');
INSERT INTO "fastapi_cron_records" VALUES(1,'job/capped','writer-7089-5441277b:1','',0,'[1780272030000,1780275630000,0,0,[],253402000000000,false,""]
{"kind":"interval","expression":"every 1 hour","missed":"all","max_executions":5}');
INSERT INTO "fastapi_cron_records" VALUES(1,'job/halted','writer-7089-5441277b:1','',0,'[1780272030000,1780275630000,0,0,[],253402000000000,false,""]
{"kind":"interval","expression":"every 1 hour"}');
INSERT INTO "fastapi_cron_records" VALUES(1,'job/stuck','writer-7089-5441277b:1','',0,'[1780272030000,1780275630000,0,0,[],253402000000000,false,""]
{"kind":"interval","expression":"every 1 hour"}');
INSERT INTO "fastapi_cron_records" VALUES(1,'job/launch','writer-7089-5441277b:1','',0,'[1780272030000,1780279200000,0,0,[],253402000000000,false,""]
{"kind":"timeout","expression":"2026-06-01t02:00:00z"}');
INSERT INTO "fastapi_cron_records" VALUES(1,'job/configured','writer-7089-5441277b:1','',0,'[1780272030000,1780279200000,0,0,[],253402000000000,false,""]
{"kind":"cron","expression":"0 2 * * *","target":"greet","args":"{\"name\":\"settings\"}"}');
INSERT INTO "fastapi_cron_records" VALUES(2,'inventory/writer-7089-16335a1a','writer-7089-16335a1a','',0,'{"jobs":{"default":["bill","second_try","broken","export","scarce","nightly","capped","halted","stuck","launch"],"mail":["greet"]},"rules":{"{\"kind\":\"cron\",\"expression\":\"0 3 * * *\",\"timezone\":\"Europe/Berlin\"}":["nightly"],"{\"kind\":\"interval\",\"expression\":\"every 1 hour\",\"missed\":\"all\",\"max_executions\":5}":["capped"],"{\"kind\":\"interval\",\"expression\":\"every 1 hour\"}":["halted","stuck"],"{\"kind\":\"timeout\",\"expression\":\"2026-06-01t02:00:00z\"}":["launch"],"{\"kind\":\"cron\",\"expression\":\"0 2 * * *\",\"target\":\"greet\",\"args\":\"{\\\"name\\\":\\\"settings\\\"}\"}":["configured"]},"local":[]}');
INSERT INTO "fastapi_cron_records" VALUES(2,'node/writer-7089-16335a1a','writer-7089-16335a1a','',0,'{"id":"writer-7089-16335a1a","host":"writer","pid":7089,"started":1780272030000,"seen":1780284632000,"expires":1780284642000,"work":true,"queues":null,"running":1,"digest":"51518a67a29132627d289885bcc63278","off":[]}');
INSERT INTO "fastapi_cron_records" VALUES(2,'job/nightly','writer-7089-16335a1a:15','',0,'[1780272030000,1780362000000,1780275600000,0,[],253402000000000,false,""]
{"kind":"cron","expression":"0 3 * * *","timezone":"Europe/Berlin"}');
INSERT INTO "fastapi_cron_records" VALUES(2,'job/capped','writer-7089-16335a1a:31','',0,'[1780272030000,1780286430000,1780282830000,3,[],253402000000000,false,""]
{"kind":"interval","expression":"every 1 hour","missed":"all","max_executions":5}');
INSERT INTO "fastapi_cron_records" VALUES(2,'job/halted','writer-7089-16335a1a:20','d:halted',253402000000000,'[1780272030000,1780279230000,1780275630000,0,[],253402000000000,false,"stopped"]
{"kind":"interval","expression":"every 1 hour"}');
INSERT INTO "fastapi_cron_records" VALUES(2,'job/stuck','writer-7089-16335a1a:33','',0,'[1780272030000,1780286430000,1780282830000,0,[],253402000000000,false,""]
{"kind":"interval","expression":"every 1 hour"}');
INSERT INTO "fastapi_cron_records" VALUES(2,'job/launch','writer-7089-16335a1a:21','',0,'[1780272030000,253402000000000,1780279200000,0,[],253402000000000,false,""]
{"kind":"timeout","expression":"2026-06-01t02:00:00z"}');
INSERT INTO "fastapi_cron_records" VALUES(2,'job/configured','writer-7089-16335a1a:21','',0,'[1780272030000,1780365600000,1780279200000,0,[],253402000000000,false,""]
{"kind":"cron","expression":"0 2 * * *","target":"greet","args":"{\"name\":\"settings\"}"}');
INSERT INTO "fastapi_cron_records" VALUES(2,'job/digest:Zoë','writer-7089-16335a1a:2','acron:greet',1780876800000,'[1780272030000,1780876800000,0,0,[],253402000000000,false,""]
{"kind":"cron","expression":"0 9 * * mon","timezone":"Asia/Tokyo","target":"greet","args":"{\"name\":\"Zoë\"}","added":true}');
INSERT INTO "fastapi_cron_records" VALUES(2,'job/poll','writer-7089-16335a1a:25','ainterval:bill',1780286430000,'[1780272030000,1780286430000,1780279230000,1,[],253402000000000,false,""]
{"kind":"interval","expression":"every 2 hours","max_executions":3,"target":"bill","args":"{\"order\":{\"item\":\"Zoë''s \\\"茶\\\" 🍵 100% \\\\ :name\\n;\",\"price\":\"4.50\",\"placed\":\"2026-05-31T12:00:00Z\"}}","added":true}');
INSERT INTO "fastapi_cron_records" VALUES(2,'job/muted','writer-7089-16335a1a:5','ainterval:greet',253402000000000,'[1780272030000,1780275630000,0,0,[],253402000000000,false,"stopped"]
{"kind":"interval","expression":"every 1 hour","target":"greet","args":"{\"name\":\"muted\"}","added":true}');
INSERT INTO "fastapi_cron_records" VALUES(2,'job/soon','writer-7089-16335a1a:6','atimeout:greet',1780358430000,'[1780272030000,1780358430000,0,0,[],253402000000000,false,""]
{"kind":"timeout","expression":"in 1 day","target":"greet","args":"{\"name\":\"soon\"}","added":true}');
INSERT INTO "fastapi_cron_records" VALUES(2,'job/distant','writer-7089-16335a1a:7','atimeout:greet',4933872030000,'[1780272030000,4933872030000,0,0,[],253402000000000,false,""]
{"kind":"timeout","expression":"in 5214 weeks 2 days","target":"greet","args":"{\"name\":\"distant\"}","added":true}');
INSERT INTO "fastapi_cron_records" VALUES(2,'limit/scarce','writer-7089-16335a1a:9','',0,'{"holders":{"065325e1f3a383b9ae75ea49c2a13d78":["","new",1780272030000]},"starts":{"4933872030000":1}}');
INSERT INTO "fastapi_cron_records" VALUES(2,'totals/greet','writer-7089-16335a1a:11','',0,'{"sums":{"cancelled":1.0},"latest":{"cancelled":1780272030000},"writes":["writer-7089-16335a1a:11"]}');
INSERT INTO "fastapi_cron_records" VALUES(2,'totals/scarce','writer-7089-16335a1a:11','',0,'{"sums":{"lateness":0.0,"lateness/0":1.0,"succeeded":1.0,"duration":0.0,"duration/0":1.0},"latest":{"succeeded":1780272030000},"writes":["writer-7089-16335a1a:11"]}');
INSERT INTO "fastapi_cron_records" VALUES(2,'totals/broken','writer-7089-16335a1a:14','',0,'{"sums":{"lateness":0.0,"lateness/0":1.0,"retried":1.0,"duration":0.0,"duration/0":2.0,"failed":1.0},"latest":{"retried":1780272030000,"failed":1780272090000},"writes":["writer-7089-16335a1a:11","writer-7089-16335a1a:14"]}');
INSERT INTO "fastapi_cron_records" VALUES(2,'totals/second_try','writer-7089-16335a1a:11','',0,'{"sums":{"lateness":0.0,"lateness/0":1.0,"retried":1.0,"duration":0.0,"duration/0":1.0},"latest":{"retried":1780272030000},"writes":["writer-7089-16335a1a:11"]}');
INSERT INTO "fastapi_cron_records" VALUES(2,'totals/bill','writer-7089-16335a1a:30','',0,'{"sums":{"lateness":0.0,"lateness/0":2.0,"succeeded":2.0,"duration":0.0,"duration/0":2.0},"latest":{"succeeded":1780279230000},"writes":["writer-7089-16335a1a:11","writer-7089-16335a1a:30"]}');
INSERT INTO "fastapi_cron_records" VALUES(2,'totals/nightly','writer-7089-16335a1a:16','',0,'{"sums":{"lateness":0.0,"lateness/0":1.0,"succeeded":1.0,"duration":0.0,"duration/0":1.0},"latest":{"succeeded":1780275600000},"writes":["writer-7089-16335a1a:16"]}');
INSERT INTO "fastapi_cron_records" VALUES(2,'totals/capped','writer-7089-16335a1a:34','',0,'{"sums":{"lateness":0.0,"lateness/0":3.0,"succeeded":3.0,"duration":0.0,"duration/0":3.0},"latest":{"succeeded":1780282830000},"writes":["writer-7089-16335a1a:19","writer-7089-16335a1a:30","writer-7089-16335a1a:34"]}');
INSERT INTO "fastapi_cron_records" VALUES(2,'totals/halted','writer-7089-16335a1a:19','',0,'{"sums":{"lateness":0.0,"lateness/0":1.0,"succeeded":1.0,"duration":0.0,"duration/0":1.0},"latest":{"succeeded":1780275630000},"writes":["writer-7089-16335a1a:19"]}');
INSERT INTO "fastapi_cron_records" VALUES(2,'totals/stuck','writer-7089-16335a1a:34','',0,'{"sums":{"lateness":0.0,"lateness/0":1.0,"retried":1.0,"duration":0.0,"duration/0":1.0,"overlap":2.0},"latest":{"retried":1780275630000,"overlap":1780282830000},"writes":["writer-7089-16335a1a:19","writer-7089-16335a1a:30","writer-7089-16335a1a:34"]}');
INSERT INTO "fastapi_cron_records" VALUES(2,'totals/launch','writer-7089-16335a1a:22','',0,'{"sums":{"lateness":0.0,"lateness/0":1.0,"succeeded":1.0,"duration":0.0,"duration/0":1.0},"latest":{"succeeded":1780279200000},"writes":["writer-7089-16335a1a:22"]}');
INSERT INTO "fastapi_cron_records" VALUES(2,'totals/configured','writer-7089-16335a1a:22','',0,'{"sums":{"lateness":0.0,"lateness/0":1.0,"succeeded":1.0,"duration":0.0,"duration/0":1.0},"latest":{"succeeded":1780279200000},"writes":["writer-7089-16335a1a:22"]}');
INSERT INTO "fastapi_cron_records" VALUES(2,'pause/held ✋','paused','p:held ✋',0,'');
INSERT INTO "fastapi_cron_records" VALUES(2,'limit/export','writer-7089-16335a1a:35','',0,'{"holders":{"065328d0f86186260994cd214ef1f0a3":["ebe556104870115cf88fb5577892cd9b","new",1780284630000]},"starts":{}}');
INSERT INTO "fastapi_cron_records" VALUES(2,'totals/export','writer-7089-16335a1a:36','',0,'{"sums":{"lateness":0.0,"lateness/0":1.0},"latest":{},"writes":["writer-7089-16335a1a:36"]}');
CREATE TABLE fastapi_cron_runs (
            space INTEGER NOT NULL, id TEXT NOT NULL, job TEXT NOT NULL, queue TEXT NOT NULL,
            priority INTEGER NOT NULL, grp TEXT NOT NULL, lane TEXT NOT NULL, state TEXT NOT NULL,
            due INTEGER NOT NULL, since INTEGER NOT NULL, token TEXT NOT NULL, key TEXT NOT NULL,
            body TEXT NOT NULL, args TEXT NOT NULL);
INSERT INTO "fastapi_cron_runs" VALUES(1,'065325e1f3a3805336d9955b7ddf29cd','greet','mail',0,'','t4:mailgreet','queued',4933872030000,1780272030000,'new','1d4a9121da0e79e655e3ed0b9f48b442','{"ready":4933872030000,"unique":"1d4a9121da0e79e655e3ed0b9f48b442"}','{"name":"neighbour"}');
INSERT INTO "fastapi_cron_runs" VALUES(2,'065325e1f3a3812dab13533877d14e74','broken','default',0,'','t7:defaultbroken','failed',1782864090000,1780272090000,'writer-7089-16335a1a:12.','','{"ready":1780272030000,"spent":2,"failures":2,"log":[[1,"writer-7089-16335a1a",1780272030000,1780272030000,"failed","ValueError: Zoë''s \"茶\" 🍵 100% \\ :name\n;","Traceback (most recent call last):\n  File \"/app/fastapi_cron/engine/runner.py\", line 97, in _execute\n    attempt.result = await call(job.code, node.injector, attempt, kwargs)\n                     ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"/app/tests/stored/jobs.py\", line 54, in broken\n    raise ValueError(AWKWARD)\nValueError: Zoë''s \"茶\" 🍵 100% \\ :name\n;\n"],[2,"writer-7089-16335a1a",1780272090000,1780272090000,"failed","ValueError: Zoë''s \"茶\" 🍵 100% \\ :name\n;","Traceback (most recent call last):\n  File \"/app/fastapi_cron/engine/runner.py\", line 97, in _execute\n    attempt.result = await call(job.code, node.injector, attempt, kwargs)\n                     ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"/app/tests/stored/jobs.py\", line 54, in broken\n    raise ValueError(AWKWARD)\nValueError: Zoë''s \"茶\" 🍵 100% \\ :name\n;\n"]],"error":"ValueError: Zoë''s \"茶\" 🍵 100% \\ :name\n;"}','{}');
INSERT INTO "fastapi_cron_runs" VALUES(2,'065325e1f3a382621f4374e7fe406f00','second_try','default',0,'','t7:defaultsecond_try','queued',4933872030000,1780272030000,'writer-7089-16335a1a:10.','','{"ready":1780272030000,"saved":"{\"page\":7}","error":"ConnectionError: zu früh","log":[[1,"writer-7089-16335a1a",1780272030000,1780272030000,"failed","ConnectionError: zu früh","Traceback (most recent call last):\n  File \"/app/fastapi_cron/engine/runner.py\", line 97, in _execute\n    attempt.result = await call(job.code, node.injector, attempt, kwargs)\n                     ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"/app/tests/stored/jobs.py\", line 48, in second_try\n    raise ConnectionError(\"zu früh\")\nConnectionError: zu früh\n"]],"spent":1,"failures":1}','{}');
INSERT INTO "fastapi_cron_runs" VALUES(2,'065325e1f3a383b9ae75ea49c2a13d78','scarce','default',0,'','t7:defaultscarce','succeeded',1780358430000,1780272030000,'writer-7089-16335a1a:9.','','{"ready":1780272030000,"log":[[1,"writer-7089-16335a1a",1780272030000,1780272030000,"succeeded",null,null]]}','{}');
INSERT INTO "fastapi_cron_runs" VALUES(2,'065325e1f3a384899b80419c8ed2b095','bill','default',0,'','t7:defaultbill','succeeded',1780358430000,1780272030000,'writer-7089-16335a1a:10.','','{"ready":1780272030000,"saved":"","progress":100.0,"message":"bezahlt ✓","result":"{\"result\":{\"item\":\"Zoë''s \\\"茶\\\" 🍵 100% \\\\ :name\\n;\",\"price\":\"4.50\",\"placed\":\"2026-05-31T12:00:00Z\"}}","log":[[1,"writer-7089-16335a1a",1780272030000,1780272030000,"succeeded",null,null]]}','{"order":{"item":"Zoë''s \"茶\" 🍵 100% \\ :name\n;","price":"4.50","placed":"2026-05-31T12:00:00Z"}}');
INSERT INTO "fastapi_cron_runs" VALUES(2,'065325e1f3a385f3f8d9d4e11ef9b92f','greet','mail',0,'','t4:mailgreet','cancelled',1782864030000,1780272030000,'writer-7089-16335a1a:8','','{"ready":1780275630000,"result":null,"result_error":null}','{"name":"cancelled"}');
INSERT INTO "fastapi_cron_runs" VALUES(2,'065326b6bd8400beea58cf223bce9bf6','nightly','default',0,'','c7:defaultnightly','succeeded',253402000000000,1780275600000,'writer-7089-16335a1a:15.','','{"fire":1780275600000,"zone":"Europe/Berlin","unique":"dd207a001a6aa370703baa5c41fc6305","ready":1780275600000,"result":"{\"result\":\"2026-06-01T03:00:00+02:00\"}","log":[[1,"writer-7089-16335a1a",1780275600000,1780275600000,"succeeded",null,null]]}','{}');
INSERT INTO "fastapi_cron_runs" VALUES(2,'065326b8874780b5ba1acea4cce8b051','capped','default',0,'','i7:defaultcapped','succeeded',253402000000000,1780275630000,'writer-7089-16335a1a:17.','','{"fire":1780275630000,"zone":"UTC","follows":true,"brief":false,"unique":"2bfe14cdff8c6b99b2d3f5526096fd66","ready":1780275630000,"log":[[1,"writer-7089-16335a1a",1780275630000,1780275630000,"succeeded",null,null]]}','{}');
INSERT INTO "fastapi_cron_runs" VALUES(2,'065326b8874781d0c232886957b67bc0','halted','default',0,'','i7:defaulthalted','succeeded',253402000000000,1780275630000,'writer-7089-16335a1a:17.','','{"fire":1780275630000,"zone":"UTC","unique":"8771876e8fb93173445deaf26b1f9bd0","ready":1780275630000,"log":[[1,"writer-7089-16335a1a",1780275630000,1780275630000,"succeeded",null,null]]}','{}');
INSERT INTO "fastapi_cron_runs" VALUES(2,'065326b88747829768aeae46c87d90e3','stuck','default',0,'','i7:defaultstuck','queued',4933875630000,1780275630000,'writer-7089-16335a1a:17.','d21761f6cabb524a31cb3ab0f5190f5c','{"fire":1780275630000,"zone":"UTC","unique":"d21761f6cabb524a31cb3ab0f5190f5c","ready":1780275630000,"error":"RuntimeError: not yet","log":[[1,"writer-7089-16335a1a",1780275630000,1780275630000,"failed","RuntimeError: not yet","Traceback (most recent call last):\n  File \"/app/fastapi_cron/engine/runner.py\", line 97, in _execute\n    attempt.result = await call(job.code, node.injector, attempt, kwargs)\n                     ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"/app/tests/stored/jobs.py\", line 86, in stuck\n    raise RuntimeError(\"not yet\")\nRuntimeError: not yet\n"]],"spent":1,"failures":1}','{}');
INSERT INTO "fastapi_cron_runs" VALUES(2,'0653278d5128007f712e8edc3a461c28','launch','default',0,'','o7:defaultlaunch','succeeded',253402000000000,1780279200000,'writer-7089-16335a1a:21.','','{"fire":1780279200000,"zone":"UTC","unique":"f854f034e4493baca6defa87115a030a","ready":1780279200000,"log":[[1,"writer-7089-16335a1a",1780279200000,1780279200000,"succeeded",null,null]]}','{}');
INSERT INTO "fastapi_cron_runs" VALUES(2,'0653278d512801d873d772e6f8181a18','configured','mail',0,'','c4:mailgreet','succeeded',253402000000000,1780279200000,'writer-7089-16335a1a:21.','','{"fire":1780279200000,"zone":"UTC","unique":"fa0f2c5d480efa4262368b20460e4c28","ready":1780279200000,"result":"{\"result\":\"Hello, settings (-)\"}","log":[[1,"writer-7089-16335a1a",1780279200000,1780279200000,"succeeded",null,null]]}','{"name":"settings"}');
INSERT INTO "fastapi_cron_runs" VALUES(2,'0653278f1aeb808a4c2ea814831465a2','capped','default',0,'','i7:defaultcapped','succeeded',253402000000000,1780279230000,'writer-7089-16335a1a:23.','','{"fire":1780279230000,"zone":"UTC","follows":true,"brief":false,"unique":"2bfe14cdff8c6b99b2d3f5526096fd66","ready":1780279230000,"log":[[1,"writer-7089-16335a1a",1780279230000,1780279230000,"succeeded",null,null]]}','{}');
INSERT INTO "fastapi_cron_runs" VALUES(2,'0653278f1aeb82d393ac979d71ec2511','poll','default',0,'','t7:defaultbill','succeeded',253402000000000,1780279230000,'writer-7089-16335a1a:27.','','{"fire":1780279230000,"zone":"UTC","unique":"40453d691db5b28f82b697071f34aa37","follows":true,"brief":false,"ready":1780279230000,"saved":"","progress":100.0,"message":"bezahlt ✓","result":"{\"result\":{\"item\":\"Zoë''s \\\"茶\\\" 🍵 100% \\\\ :name\\n;\",\"price\":\"4.50\",\"placed\":\"2026-05-31T12:00:00Z\"}}","log":[[1,"writer-7089-16335a1a",1780279230000,1780279230000,"succeeded",null,null]]}','{"order":{"item":"Zoë''s \"茶\" 🍵 100% \\ :name\n;","price":"4.50","placed":"2026-05-31T12:00:00Z"}}');
INSERT INTO "fastapi_cron_runs" VALUES(2,'0653278f1aeb849949520f330564e151','stuck','default',0,'','i7:defaultstuck','skipped',1782871230000,1780279230000,'new','','{"fire":1780279230000,"zone":"UTC","error":"skipped, as the previous run has not finished. Set overlap=\"queue\" or \"allow\" to run such fires","message":"execution:overlap"}','{}');
INSERT INTO "fastapi_cron_runs" VALUES(2,'06532865ae8f803df6de704818c9eccc','capped','default',0,'','i7:defaultcapped','succeeded',253402000000000,1780282830000,'writer-7089-16335a1a:31.','','{"fire":1780282830000,"zone":"UTC","follows":true,"brief":false,"unique":"2bfe14cdff8c6b99b2d3f5526096fd66","ready":1780282830000,"log":[[1,"writer-7089-16335a1a",1780282830000,1780282830000,"succeeded",null,null]]}','{}');
INSERT INTO "fastapi_cron_runs" VALUES(2,'06532865ae8f8333758a46f1d8386917','stuck','default',0,'','i7:defaultstuck','skipped',1782874830000,1780282830000,'new','','{"fire":1780282830000,"zone":"UTC","error":"skipped, as the previous run has not finished. Set overlap=\"queue\" or \"allow\" to run such fires","message":"execution:overlap"}','{}');
INSERT INTO "fastapi_cron_runs" VALUES(2,'065328d0f861806ce960af972f4d2e02','greet','held ✋',-1,'','t6:held ✋greet','queued',1780284630000,1780284630000,'new','','{}','{"name":"low"}');
INSERT INTO "fastapi_cron_runs" VALUES(2,'065328d0f86181bf34608999ba722a11','greet','held ✋',5,'','t6:held ✋greet','queued',1780284630000,1780284630000,'new','','{}','{"name":"high"}');
INSERT INTO "fastapi_cron_runs" VALUES(2,'065328d0f861825bb4d59c000c008d31','greet','held ✋',0,'','t6:held ✋greet','queued',1780284630000,1780284630000,'new','','{}','{"name":"plain"}');
INSERT INTO "fastapi_cron_runs" VALUES(2,'065328d0f86183c312caf828485628e0','greet','mail',0,'','t4:mailgreet','queued',4933884630000,1780284630000,'new','c8771fb205b0aff2f60ecfe6cd323018','{"ready":4933884630000,"unique":"c8771fb205b0aff2f60ecfe6cd323018"}','{"name":"unique"}');
INSERT INTO "fastapi_cron_runs" VALUES(2,'065328d0f86184f4b9876e5af3f43028','greet','mail',0,'','t4:mailgreet','queued',4933884630000,1780284630000,'new','1d4a9121da0e79e655e3ed0b9f48b442','{"ready":4933884630000,"unique":"1d4a9121da0e79e655e3ed0b9f48b442"}','{"name":"committed"}');
INSERT INTO "fastapi_cron_runs" VALUES(2,'065328d0f86185fd82b2ae3b0b6e248a','greet','mail',0,'','t4:mailgreet','queued',1780288230000,1780284630000,'new','','{"context":"{\"request_id\":[\"json\",\"req-ü\"]}","ready":1780288230000}','{"name":"Zoë''s \"茶\" 🍵 100% \\ :name\n;"}');
INSERT INTO "fastapi_cron_runs" VALUES(2,'065328d0f86186260994cd214ef1f0a3','export','default',0,'ebe556104870115cf88fb5577892cd9b','t7:defaultexport','running',1780284643000,1780284630000,'writer-7089-16335a1a:35','','{"ready":1780284630000,"saved":"{\"row\":[500,\"\\u00e9\"]}","progress":40.0,"message":"Zeile 500 …"}','{"tenant":"Ünï"}');
CREATE TABLE fastapi_cron_schema (version INTEGER PRIMARY KEY);
INSERT INTO "fastapi_cron_schema" VALUES(1);
CREATE TABLE fastapi_cron_spaces (space INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE);
INSERT INTO "fastapi_cron_spaces" VALUES(1,'Läden 2');
INSERT INTO "fastapi_cron_spaces" VALUES(2,'shop');
CREATE UNIQUE INDEX fastapi_cron_runs_id ON fastapi_cron_runs (space, id);
CREATE UNIQUE INDEX fastapi_cron_runs_key ON fastapi_cron_runs (space, key) WHERE key <> '';
CREATE INDEX fastapi_cron_runs_lane ON fastapi_cron_runs (space, lane, priority, due, id, grp)
            WHERE state = 'queued';
CREATE INDEX fastapi_cron_runs_state ON fastapi_cron_runs (space, state, id);
CREATE INDEX fastapi_cron_runs_job ON fastapi_cron_runs (space, job, state, id) WHERE state <> 'running';
CREATE INDEX fastapi_cron_runs_expiry ON fastapi_cron_runs (space, due) WHERE state <> 'queued' AND state <> 'running' AND due < 253402000000000;
CREATE TRIGGER fastapi_cron_inserted AFTER INSERT ON fastapi_cron_runs WHEN new.state <> 'running'
        BEGIN INSERT INTO fastapi_cron_counts VALUES (new.space, new.queue, new.state, 1)
            ON CONFLICT (space, queue, state) DO UPDATE SET total = total + 1; END;
CREATE TRIGGER fastapi_cron_deleted AFTER DELETE ON fastapi_cron_runs WHEN old.state <> 'running'
        BEGIN INSERT INTO fastapi_cron_counts VALUES (old.space, old.queue, old.state, -1)
            ON CONFLICT (space, queue, state) DO UPDATE SET total = total + -1; END;
CREATE TRIGGER fastapi_cron_entered AFTER UPDATE OF state ON fastapi_cron_runs WHEN new.state <> 'running'
        BEGIN INSERT INTO fastapi_cron_counts VALUES (new.space, new.queue, new.state, 1)
            ON CONFLICT (space, queue, state) DO UPDATE SET total = total + 1; END;
CREATE TRIGGER fastapi_cron_left AFTER UPDATE OF state ON fastapi_cron_runs WHEN old.state <> 'running'
        BEGIN INSERT INTO fastapi_cron_counts VALUES (old.space, old.queue, old.state, -1)
            ON CONFLICT (space, queue, state) DO UPDATE SET total = total + -1; END;
CREATE UNIQUE INDEX fastapi_cron_records_name ON fastapi_cron_records (space, name);
CREATE INDEX fastapi_cron_records_lane ON fastapi_cron_records (space, lane, due) WHERE lane <> '';
COMMIT;
