"""Spoken requests to a home's controller, each answered by one function call."""

import json
from collections.abc import Mapping, Sequence
from random import Random
from typing import Any, NamedTuple

from afcurl.core.types import Problem


class Function(NamedTuple):
    name: str
    arguments: Mapping[str, Sequence[Any]]
    phrasings: str  # between bars. Of every six, the third is kept for dev and the sixth for test.


_ROOMS = ("kitchen", "bedroom", "living room", "bathroom", "hallway", "garage", "office", "nursery")
_FUNCTIONS = (
    Function(
        "switch_light",
        {"room": _ROOMS, "state": ("on", "off")},
        "turn {state} the {room} light|switch the light {state} in the {room}|put the {room} lights {state}|"
        "lights {state} in the {room}|I want the {room} light {state}|flip the lamp in the {room} {state}|"
        "{room} lights {state}|can you turn the lamp {state} in the {room}|we need the lights {state} in the {room}|"
        "get the {room} lighting {state}|in the {room}, switch {state} the lights|"
        "would you turn the {room} lights {state}|have the light in the {room} go {state}|"
        "I'm by the {room}, light {state}|the {room} lamp should be {state}|let's have the {room} lamps {state}|"
        "click {state} the light for the {room}|time for the {room} light to go {state}",
    ),
    Function(
        "dim_light",
        {"room": _ROOMS, "percent": range(5, 100, 5)},
        "dim the {room} light to {percent} percent|set the {room} brightness to {percent}|"
        "bring the lights in the {room} to {percent} percent|{room} lights at {percent} percent|"
        "I want the {room} lamp {percent} percent bright|make the lighting {percent} percent in the {room}|"
        "brighten the {room} to {percent}|can you put the light at {percent} percent in the {room}|"
        "brightness {percent} for the {room}|in the {room}, dim it to {percent}|{percent} percent light in the {room}|"
        "would you fade the {room} lamp to {percent} percent|it's too dark in the {room}, go to {percent} percent|"
        "turn the {room} lights down to {percent}|the {room} should be dimmed to {percent}|"
        "let's have {percent} percent brightness in the {room}|adjust the {room} dimmer to {percent}|"
        "too bright in the {room}, take it to {percent} percent",
    ),
    Function(
        "set_temperature",
        {"room": _ROOMS, "degrees": range(15, 29)},
        "set the {room} to {degrees} degrees|heat the {room} to {degrees}|make it {degrees} degrees in the {room}|"
        "{room} temperature {degrees}|I want {degrees} degrees in the {room}|"
        "put the thermostat in the {room} on {degrees}|cool the {room} down to {degrees}|"
        "can you get the {room} thermostat to {degrees}|warm the {room} up to {degrees}|"
        "in the {room}, turn the heating to {degrees}|it's chilly in the {room}, go to {degrees}|"
        "would you keep the {room} at {degrees} degrees|{degrees} celsius for the {room}|"
        "change the temperature in the {room} to {degrees}|the {room} should be {degrees} degrees|"
        "let's have the {room} air conditioning at {degrees}|adjust the {room} radiator to {degrees} degrees|"
        "too hot in the {room}, take it to {degrees}",
    ),
    Function(
        "start_timer",
        {"amount": range(2, 61), "unit": ("seconds", "minutes", "hours")},
        "set a timer for {amount} {unit}|count down {amount} {unit}|let me know in {amount} {unit}|"
        "timer, {amount} {unit}|I want a reminder in {amount} {unit}|give me a shout after {amount} {unit}|"
        "start {amount} {unit} on the clock|can you time {amount} {unit}|begin a countdown of {amount} {unit}|"
        "in {amount} {unit}, beep|tell me when {amount} {unit} are up|would you run the timer for {amount} {unit}|"
        "{amount} {unit} from now, ring|wake me in {amount} {unit}|the timer should go off in {amount} {unit}|"
        "let's have a countdown, {amount} {unit}|alert me once {amount} {unit} have passed|"
        "put {amount} {unit} on a timer",
    ),
    Function(
        "play_music",
        {"genre": ("jazz", "rock", "blues", "folk", "techno", "reggae", "soul", "classical", "pop"), "room": _ROOMS},
        "play {genre} in the {room}|put some {genre} on in the {room}|start {genre} music in the {room}|"
        "{genre} for the {room}|I want to hear {genre} in the {room}|fill the {room} with {genre}|"
        "stream {genre} to the {room} speaker|can you find {genre} songs for the {room}|"
        "we need a bit of {genre} in the {room}|in the {room}, shuffle my {genre}|"
        "I'm in the {room} and feel like {genre}|would you get some {genre} going in the {room}|"
        "{room} speaker, {genre} playlist|turn on {genre} radio in the {room}|the {room} should have {genre} playing|"
        "let's listen to {genre} in the {room}|queue up {genre} tracks for the {room}|how about {genre} in the {room}",
    ),
    Function(
        "move_blinds",
        {"room": _ROOMS, "direction": ("up", "down")},
        "roll the {room} blinds {direction}|put the blinds {direction} in the {room}|"
        "pull the {room} shades {direction}|blinds {direction} in the {room}|I want the {room} shades {direction}|"
        "wind {direction} the blind in the {room}|{room} shutters {direction}|"
        "can you move the shade {direction} in the {room}|we need the blinds {direction} in the {room}|"
        "in the {room}, run the shutters {direction}|get the {room} window blind {direction}|"
        "would you send the {room} shades {direction}|have the blinds in the {room} go {direction}|"
        "I'm by the {room}, shades {direction}|the {room} shutters should be {direction}|"
        "let's have the {room} blinds {direction}|draw {direction} the shades for the {room}|"
        "time for the {room} blind to go {direction}",
    ),
)
_OPENINGS = ("", "", "", "hey, ", "um, ", "okay ", "please ", "uh ", "so, ", "right, ", "hello, ", "oh and ")
_ENDINGS = ("", "", "", " please", ", thanks", " now", " for me", ", okay")
_SPLITS = ("train", "train", "dev", "train", "train", "test")


def phrasings(function: Function, split: str) -> list[str]:
    return [one for place, one in enumerate(function.phrasings.split("|")) if _SPLITS[place % len(_SPLITS)] == split]


def request(random: Random, number: int, split: str = "train") -> Problem:
    function = _FUNCTIONS[number % len(_FUNCTIONS)]
    arguments = {name: random.choice(values) for name, values in function.arguments.items()}
    said = random.choice(_OPENINGS) + random.choice(phrasings(function, split)) + random.choice(_ENDINGS)
    return Problem(said.format_map(arguments), json.dumps({"name": function.name, "arguments": arguments}))
