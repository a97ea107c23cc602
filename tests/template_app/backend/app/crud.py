import uuid

from sqlmodel import Session, col, delete

from app.models import Item


def set_slug(session: Session, item_id: uuid.UUID) -> None:
    item = session.get_one(Item, item_id)
    item.slug = "-".join(item.title.lower().split()).encode("ascii").decode()
    session.commit()


def delete_untitled_items(session: Session) -> None:
    session.exec(delete(Item).where(col(Item.title) == ""))
    session.commit()
