from types import SimpleNamespace

# A test adds the other functions that it needs.
shop = SimpleNamespace(mail_receipt=lambda order_id: None)
