"""The guard in front of the dashboard."""

import os
import secrets
from typing import Annotated

from fastapi import Depends, HTTPException
from fastapi.security import HTTPBasic, HTTPBasicCredentials

from example_app.database import Db


def require_operator(credentials: Annotated[HTTPBasicCredentials, Depends(HTTPBasic())], db: Db) -> None:
    """Accept `admin`, with the password in SHOP_PASSWORD or else the one that the shop logs at startup."""
    operator = db.execute("SELECT password FROM operators WHERE name = ?", (credentials.username,)).fetchone()
    password = operator and os.environ.get("SHOP_PASSWORD", operator["password"])
    if not password or not secrets.compare_digest(credentials.password.encode(), password.encode()):
        raise HTTPException(401, "Wrong name or password.", headers={"WWW-Authenticate": "Basic"})
