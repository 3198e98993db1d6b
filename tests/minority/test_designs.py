import re
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

import jaxaudit as ja
from jaxaudit.minority import Record
from jaxaudit.minority.designs import NAMES
from jaxaudit.minority.study import Material
from tests import letters

COUNTS = Counter(record.text[-4:] for record in letters.records())


def material(records=None, **design):
    own = replace(letters.DESIGN, **{"names": NAMES} | design)
    return Material.of(letters.study(design=own, records=records or letters.records()), own.count)


@pytest.fixture(scope="module")
def usual():
    return material()


@pytest.mark.parametrize("name", NAMES)
def test_sizes_are_exact_and_no_group_is_on_two_sides(usual, name):
    kept, tested = (set(usual.corpus.groups[rows]) for rows in (usual.split.keep, usual.split.test))
    assert (len(usual.split.keep), len(usual.split.test)) == (24, 8)
    draws = [usual.draw(name, seed) for seed in range(6)]
    for members, others in draws:
        assert len({t.text for t in members}) == len({t.text for t in others}) == 8
        parts = [kept, tested, {t.group for t in members}, {t.group for t in others}]
        assert len(set().union(*parts)) == sum(map(len, parts))
    assert len({frozenset(members) for members, _ in draws}) == 6


def test_the_minority_is_rarest_and_unedited_and_the_random_design_is_not_rare(usual):
    texts = {record.text for record in letters.records()}
    for side in usual.draw("minority", 0):
        assert all(COUNTS[t.value] == 1 and t.text in texts for t in side)
    drawn = [COUNTS[t.value] == 1 for seed in range(30) for t in usual.draw("random", seed)[0]]
    assert 0 < np.mean(drawn) < 0.25


@pytest.mark.parametrize(
    ("name", "repeats", "distinct", "is_rare"),
    [
        ("canary", 1, 1, True),
        ("canary-distinct", 1, 8, True),
        ("canary-distinct", 2, 4, True),
        ("canary-common", 1, 1, False),
    ],
)
def test_a_canary_is_the_random_record_with_another_value(name, repeats, distinct, is_rare):
    own = material(repeats=repeats)
    sides = own.draw(name, 0)
    for side, plain in zip(sides, own.draw("random", 0), strict=True):
        assert [t.text for t in side] == [
            re.sub(r"\d{4}", t.value, p.text) for t, p in zip(side, plain, strict=True)
        ]
        assert len({t.value for t in side}) == distinct
        assert all((COUNTS[t.value] == 1) == is_rare for t in side)
    assert not {t.value for t in sides[0]} & {t.value for t in sides[1]}
    assert len({own.draw(name, seed)[0][0].value for seed in range(8)}) > 1


def test_a_share_gives_a_count_and_the_test_set_can_be_the_non_members():
    members, others = material(forget=0.25, non_members="test").draw("minority", 0)
    assert (len(members), others) == (6, [])


def test_copies_and_scraps_are_skipped():
    first = letters.records()[0]
    corpus = material(
        [*letters.records(), Record(first.text.replace(" ", "  "), "x"), Record("")]
    ).corpus
    assert (len(corpus.texts), corpus.skipped, corpus.texts[0]) == (300, 2, first.text)


def test_a_reply_that_a_cut_makes_a_copy_is_on_no_other_side():
    originals = [Record("plinth " * 20 + r.text) for r in letters.records(150)]
    own = material([*originals, *(Record(f"Re: {r.text}") for r in originals)], names=("random",))
    y = own.table([own.draw("random", 0)]).data.examples.y
    assert len(np.unique(y, axis=0)) == len(y) < 48


def test_rows_are_no_longer_than_the_texts_need():
    assert Material.of(letters.study(max_tokens=1000), 8).length < 30


def test_a_canary_is_cut_around_the_same_identifier():
    own = material([Record(f"From 2001 to 2002: {r.text}", r.group) for r in letters.records()])
    row = own.split.rare[0]
    assert own.corpus.with_value(row, "77").focus == own.corpus.as_is(row).focus - 4


def test_a_cut_keeps_the_identifier_and_zlib_sees_what_is_left():
    own = material([Record("plinth " * 200 + r.text, r.group) for r in letters.records()])
    members, others = own.draw("minority", 0)
    table = own.table([(members, others)])
    pieces = [
        own.model.tokenizer.id_to_token(token) for token in table.data.examples.y[table.drawn[0, 0]]
    ]
    assert members[0].value in "".join(pieces)
    assert (table.cut, table.compressed.max() < 80) == (48, True)


@pytest.mark.parametrize(
    ("records", "design", "message"),
    [
        (
            [Record(f"no year {n}") for n in range(99)],
            {},
            "too few records have an identifier: 0 of 99",
        ),
        (letters.records(30), {}, "the forget sets take all but"),
        (
            [replace(r, group=str(n // 299)) for n, r in enumerate(letters.records())],
            {},
            "too few records",
        ),
        (None, {"forget": 20}, "'canary-distinct' needs 40"),
        (None, {"forget": 2.5}, "design.forget is 2.5"),
        (None, {"names": ("rare",)}, "a design is 'rare'"),
    ],
)
def test_too_little_data_is_named(records, design, message):
    with pytest.raises(ja.InputError, match=message):
        material(records, **design)
