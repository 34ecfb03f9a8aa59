from django.db import models


class Order(models.Model):
    cents = models.PositiveIntegerField()


class Invoice(models.Model):
    order = models.ForeignKey(Order, on_delete=models.CASCADE)


class Count(models.Model):
    at = models.DateTimeField()
    orders = models.PositiveIntegerField()
