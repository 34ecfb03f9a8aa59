"""The console through Django's test clients. Django's runner runs these."""

from django.conf import settings
from django.contrib.auth.models import User
from django.test import Client, TestCase, override_settings
from django.urls import include, path, reverse

from . import jobs

urlpatterns = [path("<tenant>/ops/", include("duly.contrib.django.urls"))]
PAGES = ["", "runs", "api/runs", "metrics", "healthz", "static/base.css", "nothing"]
PAUSE = "/duly/api/schedules/count_orders/pause"


class Superusers(TestCase):
    def sign_in(self, **rights):
        client = Client(enforce_csrf_checks=True)
        client.force_login(user := User.objects.create(username=f"user{User.objects.count()}", **rights))
        return client, user

    @override_settings(AUTHENTICATION_BACKENDS=["django.contrib.auth.backends.AllowAllUsersModelBackend"])
    def test_everyone_else_is_refused(self):
        others = [{}, {"is_staff": True}, {"is_superuser": True, "is_active": False}]
        for client in [Client(), *(self.sign_in(**rights)[0] for rights in others)]:
            assert {client.get(f"/duly/{page}").status_code for page in PAGES} == {403}
            assert client.post(PAUSE).status_code == 403
        assert not jobs.app.get_schedule("count_orders").paused

    def test_a_superuser_sees_the_tests_own_runs_and_can_act(self):
        client, _ = self.sign_in(is_superuser=True)
        run_id = jobs.create.enqueue(cents=4321)
        self.assertContains(client.get(reverse("duly:console", args=[f"runs/{run_id}"])), "4321")
        self.assertContains(client.get("/duly/static/base.css"), "body")
        assert client.get("/duly/nothing").status_code == 404
        response = client.post(f"/duly/runs/{run_id}/cancel", "", "application/x-www-form-urlencoded")
        assert (response.status_code, response["Location"][:6]) == (303, "/duly/")
        assert response.cookies["duly_notice"]["path"] == "/duly/"
        assert jobs.app.get_run(run_id).state == "cancelled"

    def test_a_write_from_another_site_is_refused(self):
        client, _ = self.sign_in(is_superuser=True)
        for headers in ({"Origin": "http://elsewhere.example"}, {"Sec-Fetch-Site": "same-site"}):
            assert client.post(PAUSE, headers=headers).status_code == 403
        assert not jobs.app.get_schedule("count_orders").paused
        assert (
            client.post(PAUSE, {}, "application/json", headers={"Origin": "http://testserver"}).status_code
            == 200
        )

    @override_settings(ROOT_URLCONF=__name__)
    def test_it_mounts_under_any_path(self):
        page = self.sign_in(is_superuser=True)[0].get("/acmé/ops/runs", SCRIPT_NAME="/site")
        self.assertContains(page, 'href="/site/acm%C3%A9/ops/static/base.css')

    @override_settings(MIDDLEWARE=[])
    def test_with_no_users_nobody_is_let_in(self):
        with self.assertRaisesMessage(Exception, "needs AuthenticationMiddleware"):
            self.client.get("/duly/")


class Authorize(TestCase):
    def test_the_setting_decides(self):
        assert settings.DULY["AUTHORIZE"]
        self.assertRedirects(self.client.get("/duly/"), "/admin/login/")
        for name, rights, status in [("a", {"is_staff": True}, 200), ("b", {"is_superuser": True}, 403)]:
            self.client.force_login(User.objects.create(username=name, **rights))
            assert self.client.get("/duly/").status_code == status
        self.client.force_login(User.objects.create(username="odd"))
        with self.assertRaisesMessage(TypeError, "must return a bool or a response"):
            self.client.get("/duly/")
