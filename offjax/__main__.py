from offjax.cli import app

app(prog_name="offjax")
