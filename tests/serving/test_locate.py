import base64
import io
import json

import numpy as np
import pytest
from PIL import Image

from episodes import picture
from searching import LOCAL
from served import data_url, front
from standins import web_server

LEFT = "it at [0, 500, 500, 1000]"


@pytest.fixture(scope="module")
def http(searcher):
    with front(searcher) as client:
        yield client


def test_a_box_is_in_pixels_of_the_upright_original_and_the_id_can_be_used_again(http):
    sideways, exif = io.BytesIO(), Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (3000, 1000)).save(sideways, "JPEG", exif=exif)
    first = http.post("/v1/locate", json={"image": data_url(sideways.getvalue()), "description": LEFT}).json()
    assert (first["found"], first["box"]) == (True, [0, 1500, 500, 3000])
    again = http.post("/v1/locate", json={"image": first["image_id"], "description": "nothing"}).json()
    assert again == {"found": False, "box": None, "image_id": first["image_id"], "stop": "answered", "model": "served"}


@pytest.mark.parametrize("sent", [{"content": picture(1)}, {"files": {"image": ("a.png", picture(1))}}])
def test_an_upload_serves_several_descriptions_with_their_crops(http, sent):
    image = http.post("/v1/images", **sent).json()
    assert (image["width"], image["height"]) == (300, 200)
    request = {"image": image["image_id"], "description": ["nothing", LEFT], "crop": True}
    absent, found = http.post("/v1/locate", json=request).json()["results"]
    assert "crop" not in absent and found["box"] == [0, 100, 150, 200]
    expected = np.asarray(Image.open(io.BytesIO(picture(1))).crop(found["box"]), float)
    shown = http.get(f"/v1/images/{image['image_id']}", params={"box": "0,100,150,200"}).content
    for jpeg in base64.b64decode(found["crop"][23:]), http.get(f"/v1/images/{found['crop_id']}").content, shown:
        assert abs(np.asarray(Image.open(io.BytesIO(jpeg))) - expected).mean() < 2


def test_steps_stream_with_boxes_on_the_original_also_from_a_crop(http, store):
    original = store.add(picture(2, (2000, 2000)))
    crop = http.post("/v1/locate", json={"image": original, "description": LEFT, "crop": True}).json()["crop_id"]
    lines = http.post("/v1/locate", json={"image": crop, "description": LEFT, "stream": True}).text.split("\n\n")
    zoom, answer, reply = (json.loads(line[6:]) for line in lines[:3])
    assert zoom["step"]["marks"] == [{"kind": "zoom", "image": original, "box": [0, 1000, 900, 1900]}]
    assert answer["step"]["marks"] == [{"kind": "answer", "image": original, "box": [0, 1500, 500, 2000]}]
    assert (reply["box"], lines[3]) == ([0, 500, 500, 1000], "data: [DONE]")


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({"image": __file__}, "data URL or an image id"),
        ({"image": f"file://{__file__}"}, "data URL or an image id"),
        ({"image": "img_" + "a" * 13}, "there is no image"),
        ({"image": "aud_" + "a" * 13}, "not an image id"),
        ({"image": "data:image/png;base64,é"}, "not valid base64"),
        ({"image": data_url(b"hello")}, "not an image"),
        ({"image": data_url(picture(5)[:-900])}, "truncated"),
        ({"description": "  "}, "description: String should have at least 1"),
        ({"description": ["a", "x" * 2001]}, "description.1: String should have at most 2000"),
        ({"description": ["a"] * 65}, "serve.max_descriptions"),
        ({"image": None}, "image"),
        ({"base_url": "http://127.0.0.1:1"}, "base_url"),
    ],
)
def test_bad_requests_are_refused_with_their_cause(http, body, cause):
    response = http.post("/v1/locate", json={"image": data_url(picture(0)), "description": "it", **body})
    assert response.status_code == 422 and cause in response.json()["error"]["message"] and len(response.text) < 300


def test_a_private_address_is_fetched_only_if_the_server_lists_it(http, searcher):
    with web_server(lambda _: (200, picture(3))) as (url, received):
        request = {"image": f"{url}/a.png", "description": LEFT}
        assert "private address" in http.post("/v1/locate", json=request).text
        with front({**searcher, **LOCAL, "serve.fetch_urls": False}) as closed:
            assert closed.post("/v1/locate", json=request).status_code == 422 and not received
        with front({**searcher, **LOCAL}) as listed:
            assert listed.post("/v1/locate", json=request).json()["found"]


@pytest.mark.parametrize("stream", [False, True])
def test_a_model_that_cannot_load_is_the_servers_fault(tmp_path, stream):
    with front({"model": str(tmp_path)}) as http:
        response = http.post("/v1/locate", json={"image": data_url(picture(0)), "description": "it", "stream": stream})
    assert response.status_code == 503 and "config.json" in response.text
