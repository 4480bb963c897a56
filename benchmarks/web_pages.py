"""How fast the web app answers on a very large station, while a device syncs into it over MQTT.

A small station of drawn zebras goes through the real matcher, and its rows are then copied many times over,
with new keys, times, places and animals. Pictures are shared. Files are placed as they arrive, but the
catalogue is not regrouped, since the copies have no descriptions.
"""

import json
import multiprocessing
import queue
import shutil
import socket
import tempfile
import threading
import time
from collections import defaultdict
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
from harness import arguments
from playwright.sync_api import sync_playwright

from fieldstation.core.mqtt import BrokerSettings
from fieldstation.core.photos import encode_jpeg
from fieldstation.core.records import Camera, Deployment, Media, Sighting, View
from fieldstation.device.store import DeviceStore
from fieldstation.device.sync import LinkSettings, Sync
from fieldstation.server.catalogue import refresh_catalogue
from fieldstation.server.digest import keep_digests, station_totals
from fieldstation.server.ingest import ingest_entries
from fieldstation.server.placing import place_media
from fieldstation.server.schema import RECOUNT
from fieldstation.server.settings import ServerSettings
from fieldstation.server.store import StationStore
from fieldstation.workflows.demo_scenes import scene
from fieldstation.workflows.serve import serve

SEEDS, PLACES, SPECIES, DESCRIBED = 60, 200, 5, 300
START = datetime(2021, 1, 1)
BUSIEST = "A0100"  # has one in 200 of all sightings
# From the act to the server's last answer, and to the first frame that shows the result.
_TIMED = """async ([act, attribute]) => {
    performance.clearResourceTimings();
    const began = performance.now();
    await new Promise((done) => {
        const changes = new MutationObserver(() => {
            if (attribute === "aria-busy" && document.querySelector("main").ariaBusy) return;
            changes.disconnect();
            requestAnimationFrame(() => setTimeout(done));
        });
        changes.observe(document.body, { subtree: true, attributeFilter: [attribute] });
        if (attribute === "aria-busy") location.hash = act;
        else document.body.dispatchEvent(new KeyboardEvent("keydown", { key: act, bubbles: true }));
    });
    const asked = performance.getEntriesByType("resource").filter((one) => one.initiatorType === "fetch");
    return [Math.max(began, ...asked.map((one) => one.responseEnd)) - began, performance.now() - began];
}"""


def add_sighting(device, key, camera, taken, crop):
    device.put(key, Media(camera=camera, path=f"{camera}/{key}.jpg", encounter=key, taken=taken))
    view = View(media=key, box=(0.1, 0.2, 0.8, 0.9), score=0.9, crop_bytes=len(crop))
    device.put(key, Sighting(encounter=key, views=[view], label="zebra"), crop)


def drawn_crop(animal, random):
    return encode_jpeg(scene(0, (7, animal), random), 88, 512)


def seed_station(store):
    random = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        device = DeviceStore(Path(folder))
        for place in range(PLACES):
            latitude, longitude = (random.random(2) / 3 + (-1.5, 35)).round(5)
            at = Deployment(name=f"p{place}", place=f"p{place}", latitude=latitude, longitude=longitude)
            device.put(at.name, Camera(deployments=[at]))
        for number in range(SEEDS):
            taken = START + timedelta(days=number // 6, hours=number % 6)
            add_sighting(device, f"seed-{number}", "p0", taken, drawn_crop(number % 25, random))
        ingest_entries(store, "seed", device.epoch, device.entries())
    refresh_catalogue(store)
    keep_digests(store)


def inflate(store, sightings, individuals):
    """Two sightings to an encounter, over three years; one in twenty is unsure."""
    indexes = store.sql(
        "SELECT name, sql FROM sqlite_master WHERE type = 'index' AND tbl_name IN ('sightings', 'media') "
        "AND sql IS NOT NULL"
    ).fetchall()
    store.sql("PRAGMA cache_size = -1000000")
    known = "SELECT individual, 0.3, key FROM sightings WHERE individual > '' GROUP BY 1 LIMIT 3"
    candidates = [tuple(row) for row in store.sql(known)]
    evidence = {"candidates": candidates, "probability_new": 0.1, "prior_odds_new": 9, "reason": None}
    script = f"""
        CREATE TEMP TABLE seeds AS SELECT entry FROM sightings;
        CREATE TEMP TABLE plan AS WITH RECURSIVE counting(n) AS
            (SELECT 1 UNION ALL SELECT n + 1 FROM counting WHERE n < {sightings})
            SELECT n, lower(hex(randomblob(10))) AS key, 'p' || (n / 2 * 7919 % {PLACES}) AS place,
            {START.timestamp()} + 9.4e7 * (n / 2) * 2 / {sightings} AS time, n % 20 = 3 AS unsure,
            iif(n % 200 = 0, 100, 100 + abs(random()) % {individuals}) AS animal FROM counting;
        CREATE TEMP VIEW copies AS SELECT *, 'named-' || (animal % {SPECIES}) AS kind,
            printf('A%04d', animal) AS id, 'e' || (n / 2) AS visit FROM plan;
        INSERT INTO species SELECT DISTINCT kind, kind, 1 FROM copies;
        INSERT INTO individuals (rowid, id, species) SELECT DISTINCT animal, id, kind FROM copies;
        INSERT INTO media
            (key, entry, device, camera, path, encounter, people, placed, deployment, place, time)
            SELECT key, 1, 'seed', place, place || '/' || n || '.jpg', visit, 0, 1, place, place, time
            FROM copies;
        INSERT INTO sightings (key, entry, device, media, encounter, event, live, place, time, score, partial,
            species, individual, decision, probability, flank, evidence, shift)
            SELECT key, (SELECT entry FROM seeds WHERE rowid = 1 + n % {SEEDS}), 'seed', key, visit, visit, 1,
            place, time, 0.72 + abs(random()) % 28 / 100.0, 0, iif(unsure, 'group-1', kind),
            iif(unsure, NULL, id), iif(unsure, 'unsure', 'known'), 0.95, iif(n % 3, 'left', 'right'),
            '{json.dumps(evidence)}', unsure * (1 + abs(random()) % 100000 / 1e5) FROM copies
    """
    with store.transaction():
        for statement in (
            *(f"DROP INDEX {name}" for name, _ in indexes),
            *script.split(";\n"),
            *(sql for _, sql in indexes),
            *RECOUNT.split(";\n"),
        ):
            store.sql(statement)
        store.sql(
            "INSERT INTO descriptions SELECT copy.key, view, space, embedding, description FROM "
            "(SELECT key, entry FROM sightings WHERE rowid > ?1 ORDER BY shift DESC LIMIT ?2) AS copy "
            "CROSS JOIN sightings AS seed ON seed.rowid <= ?1 AND seed.entry = copy.entry "
            "JOIN descriptions ON sighting = seed.key",
            *(SEEDS, DESCRIBED),
        )
        store.sql("UPDATE digests SET body = ? WHERE name = 'station'", json.dumps(station_totals(store)))
    store.sql("PRAGMA wal_checkpoint(TRUNCATE)")


def feed(folder, port, per_second):
    """A device that sees this many animals a second."""
    crop, store = drawn_crop(0, np.random.default_rng(1)), DeviceStore(folder)
    sync = Sync(store, "busy-trap", BrokerSettings(port=port), LinkSettings())
    threading.Thread(target=sync.run, daemon=True).start()
    for batch in range(10**9):
        began = time.monotonic()
        with store.transaction():
            for number in range(per_second // 10):
                key = f"{store.epoch}-{batch}-{number}"
                add_sighting(store, key, "gate", START + timedelta(days=1100, seconds=batch), crop)
        time.sleep(max(0, began + 0.1 - time.monotonic()))


def pages(random, individuals):
    """Among the filters are some that match nothing, and so must look through everything."""
    place, species = f"p{random.integers(PLACES)}", f"named-{random.integers(SPECIES)}"
    return {
        "overview": "#/overview",
        "review": "#/review",
        "catalogue": "#/catalogue",
        "catalogue, searched": f"#/catalogue?text=A{random.integers(10, 99)}&order=name",
        "an animal": f"#/catalogue/A{101 + random.integers(individuals - 1):04d}",
        "the busiest animal": f"#/catalogue/{BUSIEST}",
        "encounters": "#/encounters",
        "encounters, filtered": f"#/encounters?species={species}&place={place}&last_day=2023-01-01",
        "encounters, no match": "#/encounters?confidence=-0.7",
        "population": "#/population/group-1",
        "cards": "#/cards",
        "history": "#/history",
    }


def measure(address, rounds, individuals, dwell_ms):
    random, times = np.random.default_rng(0), defaultdict(list)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(f"{address}/#/history")
        page.wait_for_selector("main h1")
        for number in range(rounds + 1):
            for name, target in pages(random, individuals).items():
                took_ms = page.evaluate(_TIMED, [target, "aria-busy"])
                assert page.locator("main h1").count(), page.inner_text("main")
                times[name] += [took_ms] * (number > 0)  # the first visit loads the page's code
                page.wait_for_timeout(dwell_ms)
        page.evaluate(_TIMED, ["#/review", "aria-busy"])
        for key in random.choice(list("sdnk"), 4 * rounds):
            page.wait_for_timeout(400)  # quicker than anyone can compare two coats
            key = "n" if page.get_by_role("button", name="Same animal").is_disabled() else str(key)
            times["next review pair"].append(page.evaluate(_TIMED, [key, "data-pair"]))
    return times


def main():
    parser = arguments(__doc__)
    parser.add_argument("--work", type=Path, required=True, help="the station is made here once, and kept")
    parser.add_argument("--sightings", type=int, default=1_000_000)
    parser.add_argument("--individuals", type=int, default=10_000)
    parser.add_argument("--ingest", type=int, default=50, help="sightings a second")
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--dwell", type=int, default=250, help="milliseconds on each page")
    args = parser.parse_args()
    store = StationStore(args.work / "station")
    if not store.value("SELECT 1 FROM sightings"):
        seed_station(store)
    if not store.value("SELECT 1 FROM individuals WHERE id = ?", BUSIEST):
        inflate(store, args.sightings, args.individuals)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    stop, ready = threading.Event(), queue.SimpleQueue()
    settings, jobs = (
        ServerSettings(station=store.folder, port=0, mqtt_port=port),
        [lambda store, _: place_media(store)],
    )
    server = threading.Thread(target=serve, args=(settings, stop, ready.put, jobs))
    server.start()
    with tempfile.TemporaryDirectory(dir=args.work) as scratch:
        device = multiprocessing.get_context("spawn").Process(
            target=feed, args=(Path(scratch), port, args.ingest)
        )
        try:
            address = ready.get(timeout=120)
            device.start()
            before, began = store.value("SELECT max(rowid) FROM sightings"), time.monotonic()
            times = measure(address, args.rounds, args.individuals, args.dwell)
            rate = (store.value("SELECT max(rowid) FROM sightings") - before) / (time.monotonic() - began)
        finally:
            stop.set()
            server.join()
            if device.is_alive():
                device.kill()
    print(f"{before:,} sightings; ingest took in {rate:.0f} a second. Median and 95th percentile, in ms:")
    print(f"{'':24}{'answered':>12}{'drawn':>12}")
    for name, values in times.items():
        figures = np.percentile(values, [50, 95], axis=0).T.ravel()
        print(f"{name:24}" + "".join(f"{figure:6.0f}" for figure in figures))


if __name__ == "__main__":
    main()
