from fastapi_cron.stores import MemoryStore


class AcmeConnection:
    server = MemoryStore()

    @classmethod
    async def open(cls, host, namespace):
        return await cls.server.connect(namespace)
