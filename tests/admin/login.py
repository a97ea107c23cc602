"""An app with an OAuth2 password route, whose guard answers as FastAPI's project template does."""

import secrets
from typing import Annotated

from fastapi import Depends, FastAPI, HTTPException, Security
from fastapi.security import OAuth2PasswordBearer, OAuth2PasswordRequestForm, SecurityScopes

from fastapi_cron import ScheduleModule
from tests.admin.workshop import SERVICES

PASSWORD = "s&same +é"


def create():
    module = ScheduleModule(services=SERVICES, store="memory://", shutdown_timeout=0)
    app = FastAPI(lifespan=module)
    issued = {}

    @app.post("/login")
    def login(form: Annotated[OAuth2PasswordRequestForm, Depends()]):
        if form.password != PASSWORD:
            raise HTTPException(400, "Incorrect email or password")
        token = secrets.token_hex()
        issued[token] = form
        return {"access_token": token, "token_type": "bearer"}

    def operator(needed: SecurityScopes, token: Annotated[str, Depends(OAuth2PasswordBearer("login"))]):
        if token not in issued:
            raise HTTPException(403, "Could not validate credentials")
        if issued[token].username != "admin" or issued[token].scopes != needed.scopes:
            raise HTTPException(403, "The user doesn't have enough privileges")

    app.post("/expire")(lambda: issued.clear())
    app.include_router(module.router([Security(operator, scopes=["jobs"])], token_url="login"), prefix="/ops/cron")
    return app
