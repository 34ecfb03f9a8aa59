"""`path("duly/", include("duly.contrib.django.urls"))` serves the console."""

from django.urls import path

from duly.contrib.django.console import view

app_name = "duly"
urlpatterns = [path("", view, name="console"), path("<path:page>", view, name="console")]
