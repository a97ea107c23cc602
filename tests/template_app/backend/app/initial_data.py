from sqlmodel import Session

from app.core.db import engine
from app.core.security import hash_password
from app.models import User

with Session(engine) as session:
    for email, is_superuser in (("admin@example.com", True), ("user@example.com", False)):
        session.add(User(email=email, hashed_password=hash_password("changethis", email), is_superuser=is_superuser))
    session.commit()
