from typing import Annotated

from fastapi import APIRouter, Depends, HTTPException
from fastapi.security import OAuth2PasswordRequestForm
from sqlmodel import select

from app.api.deps import SessionDep
from app.core.security import create_token, hash_password
from app.models import User

router = APIRouter()


@router.post("/login/access-token")
def log_in(session: SessionDep, form: Annotated[OAuth2PasswordRequestForm, Depends()]) -> dict[str, str]:
    user = session.exec(select(User).where(User.email == form.username)).first()
    if user is None or user.hashed_password != hash_password(form.password, user.email):
        raise HTTPException(400, "Incorrect email or password")
    return {"access_token": create_token(user.id), "token_type": "bearer"}
