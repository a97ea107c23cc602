from fastapi import Depends, FastAPI

from fastapi_cron import JobContext, ScheduleModule, SchedulerRegistry, task

db = range(1000)


def get_uploader():
    raise NotImplementedError("the sample overrides this")


@task
async def digest(): ...


@task(name="send-receipt")
async def send_receipt(): ...


@task
async def upload(uploader=Depends(get_uploader)):
    await uploader("export.csv")


class Reports:
    def __init__(self, db):
        self.db = db

    def export(self, ctx: JobContext):
        for row in self.db[ctx.data["row"] :]:
            ctx.progress(100 * row / len(self.db))
        ctx.progress(100, "Done")


app = FastAPI(lifespan=ScheduleModule(services=[digest, send_receipt, upload]))


@app.put("/tenants/{tenant}")
async def subscribe(tenant: int, zone: str, registry: SchedulerRegistry = Depends()):
    await registry.add_cron(f"digest:{tenant}", "0 9 * * *", digest, timezone=zone)


@app.post("/orders")
async def order(registry: SchedulerRegistry = Depends()):
    await registry.enqueue(send_receipt)


@app.post("/exports")
async def export(registry: SchedulerRegistry = Depends()):
    await registry.enqueue(upload)
