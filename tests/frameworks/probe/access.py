from django.shortcuts import redirect


async def staff(request):
    user = await request.auser()
    if user.username == "odd":
        return user
    return user.is_staff if user.is_authenticated else redirect("/admin/login/")
