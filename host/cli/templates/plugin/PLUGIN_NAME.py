"""A Towline payload plugin. `towline plugin test` runs it on the files in cases/."""

import towline


def record(event: dict, context: towline.Context) -> str:
    """`event` has the map's inputs, and `context.config` the `config` beside the plugin's name in the YAML."""
    if "|" in event["serial"]:
        raise ValueError("the serial has a `|` in it")
    plant = context.config.get("plant", "PLANT")
    result = "PASS" if event["ok"] else "FAIL"
    return f"{plant}|{event['serial']}|{event['torque']:.2f}|{result}"
