"""Join flights with the weather at departure, and write two outputs. Needs the `graph` extra."""

from collections import Counter
from pathlib import Path

from etlrelay import FileSink, FileSource, Lookup, Select, ToRows, Where, col
from etlrelay.graph import PipelineBuilder, PipelineContext

DATA = Path(__file__).parent / "data"


class Settings(PipelineContext):
    windy_mph: float = 20


def add_weather(ctx, flights, weather):
    wind = weather | Select("origin", "time_hour", "wind_speed")
    return flights | Lookup(wind, on=["origin", "time_hour"])


def count_windy(ctx, flights):
    windy = flights | Where(col("wind_speed") >= ctx.windy_mph) | Select("origin") | ToRows()
    counts = Counter(row["origin"] for row in windy)
    return [{"origin": origin, "flights": count} for origin, count in sorted(counts.items())]


graph = (
    PipelineBuilder[Settings]()
    .with_read_step(FileSource(DATA / "flights.csv"), output="flights", name="read_flights")
    .with_read_step(FileSource(DATA / "weather.csv"), output="weather", name="read_weather")
    .with_transform_step(add_weather, inputs=["flights", "weather"], output="joined")
    .with_transform_step(count_windy, inputs=["joined"], output="windy")
    .with_write_step(FileSink("output/flights_with_wind.parquet"), inputs=["joined"])
    .with_write_step(FileSink("output/windy.csv"), inputs=["windy"])
    .build()
)

print(graph.to_mermaid())
print(graph.run(Settings(), parallel=True)["windy"])
