import hashlib

import jwt

from app.core.config import settings


def hash_password(password: str, salt: str) -> str:
    return hashlib.scrypt(password.encode(), salt=salt.encode(), n=1024, r=8, p=1).hex()


def create_token(user_id: int) -> str:
    return jwt.encode({"sub": str(user_id)}, settings.SECRET_KEY, "HS256")


def read_token(token: str) -> int:
    return int(jwt.decode(token, settings.SECRET_KEY, ["HS256"])["sub"])
