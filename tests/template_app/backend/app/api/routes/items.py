import uuid

from fastapi import APIRouter, HTTPException

from app.api.deps import CurrentUser, SessionDep
from app.models import Item

router = APIRouter(prefix="/items")


@router.post("/")
def create_item(session: SessionDep, user: CurrentUser, title: str) -> Item:
    item = Item(title=title, owner_id=user.id)
    session.add(item)
    session.commit()
    session.refresh(item)
    return item


@router.get("/{item_id}")
def read_item(session: SessionDep, user: CurrentUser, item_id: uuid.UUID) -> Item:
    item = session.get(Item, item_id)
    if item is None or item.owner_id != user.id:
        raise HTTPException(404, "There is no such item")
    return item
