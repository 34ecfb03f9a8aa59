from decimal import Decimal

from pydantic import BaseModel, Field


class Address(BaseModel):
    name: str
    city: str


class NewOrder(BaseModel):
    amount: Decimal = Field(gt=0, max_digits=12, decimal_places=2)
    bill_to: Address
