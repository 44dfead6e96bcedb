"""Token ids are those of tokenizers, sentencepiece and tiktoken; BOS and windows are those of transformers."""

import base64
import functools
import io
import json
import random
import re
import shutil
import unicodedata
from pathlib import Path

import pytest
import sentencepiece
import tiktoken
import tokenizer_cases as cases
from tokenizers import Tokenizer, decoders

BUILTIN = Path(__file__).resolve().parents[2] / "src" / "text" / "builtin"
STYLES = ["llama2-prepend", "llama2-metaspace", *cases.SPLIT_PATTERNS]
HARD_TEXTS = [cases.MIXED, *cases.MIXED.split("\n"), "", " ", *cases.random_texts(600)]


def assert_same_ids(texts, all_ours, all_theirs):
    for text, ours, theirs in zip(texts, all_ours, all_theirs, strict=True):
        if ours != theirs:
            at = next((i for i, (a, b) in enumerate(zip(ours, theirs, strict=False)) if a != b), 0)
            pytest.fail(f"{text[:200]!a}: from token {at}, {ours[at : at + 12]} but {theirs[at : at + 12]}")


@pytest.fixture
def encode(run, build, tmp_path):
    def encode(folder, texts):
        (tmp_path / "texts.json").write_text(json.dumps(texts))
        return json.loads(run(build / "tare_tokenize", folder, tmp_path / "texts.json").stdout)

    return encode


@pytest.fixture
def check(encode, tmp_path):
    """Compares on a model's folder, or on the contents of a tokenizer.json."""

    def check(source, texts):
        if isinstance(source, dict):
            (tmp_path / "tokenizer.json").write_text(json.dumps(source))
            source = tmp_path
        library = Tokenizer.from_file(str(source / "tokenizer.json"))
        library.no_truncation()
        library.no_padding()
        expected = library.encode_batch_fast(texts, add_special_tokens=False)
        assert_same_ids(texts, encode(source, texts)["ids"], (e.ids for e in expected))

    return check


@pytest.fixture(scope="module")
def style(request, tmp_path_factory):
    if request.param == "gpt2":
        return request.getfixturevalue("gpt2")
    text = (BUILTIN / "evaluation.txt").read_text(encoding="utf-8")
    corpus = [*text.split("\n\n"), *[cases.MIXED] * 5]
    family, _, form = request.param.partition("-")
    tokenizer = cases.llama2_style(form, corpus) if form else cases.byte_level_style(family, corpus)
    tokenizer.enable_truncation(16)
    tokenizer.enable_padding(length=64)
    folder = tmp_path_factory.mktemp(request.param)
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


each_style = pytest.mark.parametrize("style", ["gpt2", *STYLES], indirect=True)


@each_style
def test_wikitext(check, style, shared):
    files = sorted((shared / "data" / "wikitext-2").glob("*.raw"))
    assert files
    check(style, [file.read_text(encoding="utf-8") for file in files])


@each_style
def test_hard_texts(check, style):
    builtin = (BUILTIN / "calibration.txt").read_text(encoding="utf-8")
    check(style, [*HARD_TEXTS, builtin])


@pytest.fixture
def decode(run, build, tmp_path):
    def decode(folder, lists):
        (tmp_path / "ids.json").write_text(json.dumps(lists))
        return json.loads(run(build / "tare_tokenize", folder, "decode", tmp_path / "ids.json").stdout)["texts"]

    return decode


@each_style
def test_decoded_text_continues_what_came_before(decode, style, tmp_path):
    library = Tokenizer.from_file(str(style / "tokenizer.json"))
    library.no_truncation()
    library.no_padding()
    if library.model.byte_fallback:
        steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1)]
        library.decoder = decoders.Sequence(steps)
    else:
        library.decoder = decoders.ByteLevel()
    library.save(str(tmp_path / "tokenizer.json"))
    start = library.encode("x", add_special_tokens=False).ids
    lists = [encoding.ids for encoding in library.encode_batch_fast(HARD_TEXTS)]
    expected = [library.decode(start + ids).removeprefix(library.decode(start)) for ids in lists]
    assert decode(tmp_path, lists) == expected
    assert decode(style, lists) == expected  # Most of these have no decoder.


def test_decodes_bytes_that_are_no_characters(decode, gpt2):
    library, draws = Tokenizer.from_file(str(gpt2 / "tokenizer.json")), random.Random(1)
    lists = [draws.choices([*range(90, 256), 50256, 60000], k=8) for _ in range(3000)]
    assert decode(gpt2, lists) == library.decode_batch(lists)


@each_style
def test_long_runs(check, style):
    check(style, [unit * 50_000 + "x" for unit in ["a", "A", " ", "\n", " \n", "7", "!", "中", "\u0301\u0323"]])


@each_style
def test_windows_are_cut_from_the_whole_text(run, build, style):
    data = BUILTIN / "calibration.txt"
    library = Tokenizer.from_file(str(style / "tokenizer.json"))
    library.no_truncation()
    library.no_padding()
    start = library.encode("").ids
    ids = library.encode(data.read_text(encoding="utf-8"), add_special_tokens=False).ids
    step = 128 - len(start)
    windows = json.loads(run(build / "tare_tokenize", style, data, 16, 128).stdout)["windows"]
    assert windows == [start + ids[i * step : (i + 1) * step] for i in range(16)]


@pytest.mark.parametrize(("name", "samples"), [("calibration", 128), ("evaluation", 32)])
def test_builtin_texts_fill_the_default_windows(run, build, gpt2, name, samples):
    windows = json.loads(run(build / "tare_tokenize", gpt2, BUILTIN / f"{name}.txt", samples, 512).stdout)["windows"]
    assert [len(window) for window in windows] == [512] * samples


def split(pattern, behavior="Isolated", invert=False, kind="Regex"):
    return {"type": "Split", "pattern": {kind: pattern}, "behavior": behavior, "invert": invert}


@pytest.mark.parametrize("name", cases.SPLIT_PATTERNS)
def test_published_patterns(check, name):
    steps = {"type": "Sequence", "pretokenizers": [split(pattern) for pattern in cases.SPLIT_PATTERNS[name]]}
    check(cases.revealing(pre_tokenizer=steps), HARD_TEXTS + cases.random_texts(2000, any_character=True))


@pytest.mark.parametrize("name", [r"\s", r"\w", r"[\w]", r"\d", r"\p{L}", r"\p{N}", r"\p{M}", r"\p{P}", r"\p{Han}"])
def test_classes_on_the_first_four_planes(check, name):
    everything = "".join(chr(c) for c in range(0x40000) if not 0xD800 <= c < 0xE000)
    mark = {"type": "Replace", "pattern": {"Regex": f"(?!{name})[\\s\\S]"}, "content": ""}
    check(cases.revealing(normalizer=mark), [everything])


@pytest.mark.parametrize(
    "pattern",
    [
        *[r"\S+", r"[^\S\n]+", r"\W+", r"[^\W\d]+", r"\b", r"\bcat\b", r"\h+", r"\v", r"\u00e9|\x2d|\x{4e2d}", r"."],
        *[r"^.|.$", r"\A.|.\z", r"\s+$", r"a*", r"", r"(?=a)", r"(?<=a)b|(?<!a)-", r"(?>a+)b?", r"(a|b)+?", r"a++|-?+"],
        *[r"\p{N}{1,3}+", r"(?:a|-){2}?", r"[a-]{1,2}?", r"\p{L}{,2}", r"{|a{b}", r"\p{^L}\P{^N}", r"\p{Hiragana}+"],
        *[r"(?i)the|'ll", r"(?i:\p{Lu})+", r"(?i:[a-k])+", r"[a-z&&[^aeiou]]+", r"[^a-z&&[^aeiou]]", r"[]a||~~]+"],
    ],
)
def test_oniguruma_syntax(check, pattern):
    check(cases.revealing(pre_tokenizer=split(pattern)), HARD_TEXTS)


BEHAVIORS = ["Removed", "Isolated", "MergedWithPrevious", "MergedWithNext", "Contiguous"]
METASPACE = {"type": "Metaspace", "replacement": "▁"}
PRE_TOKENIZERS = [
    *[split(p, b, invert) for p in [r"[-\s]", "a*"] for b in BEHAVIORS for invert in (False, True)],
    *[split(text, "MergedWithPrevious", kind="String") for text in [" ", ".", "中文"]],
    *[{"type": "Punctuation", "behavior": behavior} for behavior in BEHAVIORS],
    *[{"type": "Digits", "individual_digits": individual} for individual in (False, True)],
    *[{**METASPACE, "prepend_scheme": s, "split": cut} for s in ("always", "first", "never") for cut in (False, True)],
    {**METASPACE, "add_prefix_space": True},
    {"type": "Sequence", "pretokenizers": [{"type": "WhitespaceSplit"}, {**METASPACE, "prepend_scheme": "first"}]},
    *[{"type": "ByteLevel", "add_prefix_space": space, "trim_offsets": True} for space in (False, True)],
    {"type": "Whitespace"},
    {"type": "CharDelimiterSplit", "delimiter": "-"},
]


@pytest.mark.parametrize("step", PRE_TOKENIZERS, ids=lambda step: "-".join(map(str, step.values())))
def test_pre_tokenizers(check, step):
    check(cases.revealing(pre_tokenizer=step), HARD_TEXTS)


NORMALIZERS = [
    *[{"type": name} for name in ["NFC", "NFD", "NFKC", "NFKD", "Lowercase"]],
    *[{"type": "Strip", "strip_left": a, "strip_right": b} for a, b in [(True, False), (False, True), (True, True)]],
    {"type": "Prepend", "prepend": "▁"},
    {"type": "Replace", "pattern": {"String": "."}, "content": "$0"},
    {"type": "Replace", "pattern": {"Regex": " {2,}"}, "content": " "},
    {"type": "Sequence", "normalizers": [{"type": "NFKD"}, {"type": "Lowercase"}, {"type": "NFC"}]},
]


@pytest.mark.parametrize("step", NORMALIZERS, ids=lambda step: step["type"])
def test_normalizers(check, step):
    check(cases.revealing(step, {**METASPACE, "prepend_scheme": "first"}), HARD_TEXTS + cases.random_texts(3000))


@pytest.mark.parametrize("normalized", [False, True])
def test_added_tokens(check, normalized):
    file = cases.revealing({"type": "Lowercase"}, {**METASPACE, "prepend_scheme": "first"})
    flags = {
        "<left>": {"lstrip": True},
        "<right>": {"rstrip": True},
        "<both>": {"lstrip": True, "rstrip": True},
        "cat": {"single_word": True},
        **{content: {} for content in ["<Mixed>", "<s>s>", "--", "-", "\t", "<0x41>"]},
    }
    file["added_tokens"] += [cases.added(c, 900 - len(c), normalized=normalized, **f) for c, f in flags.items()]
    check(file, [*HARD_TEXTS, "<0x41>"])


@pytest.mark.parametrize("unknown", [None, "<unk>"])
@pytest.mark.parametrize("fuse", [False, True])
@pytest.mark.parametrize("fallback", [False, True])
def test_unknown_characters(check, unknown, fuse, fallback):
    tokens = ["<unk>", "a", "b", "aa", "ab", "aab", *(f"<0x{byte:02X}>" for byte in range(0xE0))]
    model = {"type": "BPE", "vocab": {t: i for i, t in enumerate(tokens)}, "merges": ["aa b", "a b", "a a", "a ab"]}
    check({"model": {**model, "unk_token": unknown, "fuse_unk": fuse, "byte_fallback": fallback}}, HARD_TEXTS)


@pytest.mark.parametrize("style", ["gpt2", "llama2-metaspace", "llama3", "qwen"], indirect=True)
@pytest.mark.parametrize("add_bos_token", [None, False, True])
def test_bos_and_config_tokens_follow_transformers(encode, style, add_bos_token, tmp_path):
    from transformers import AutoTokenizer

    file = json.loads((style / "tokenizer.json").read_text(encoding="utf-8"))
    (tmp_path / "tokenizer.json").write_text(json.dumps({**file, "truncation": None, "padding": None}))
    name = "LlamaTokenizer" if file["model"].get("byte_fallback") else "PreTrainedTokenizerFast"
    listed = [*file["added_tokens"], cases.added("<extra>", 99_999, special=True)]
    config = {
        "tokenizer_class": "GPT2Tokenizer" if "type" not in file["model"] else name,
        "bos_token": file["added_tokens"][0]["content"],
        "added_tokens_decoder": {token.pop("id"): token for token in listed},
    }
    if add_bos_token is not None:
        config["add_bos_token"] = add_bos_token
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))

    text = "One <extra> token"
    ours = encode(tmp_path, [text])
    start = [] if ours["bos"] is None else [ours["bos"]]
    assert start + ours["ids"][0] == AutoTokenizer.from_pretrained(tmp_path)(text).input_ids


@pytest.fixture(scope="module", params=["hard", "wikitext"])
def texts(request):
    if request.param == "hard":
        return [*HARD_TEXTS, (BUILTIN / "calibration.txt").read_text(encoding="utf-8")]
    files = sorted((request.getfixturevalue("shared") / "data" / "wikitext-2").glob("*test*.raw"))
    assert files
    return [file.read_text(encoding="utf-8") for file in files]


def write_json(path, **contents):
    path.write_text(json.dumps(contents))


LIKE_LLAMA = {"model_type": "bpe", "byte_fallback": True, "normalization_rule_name": "identity"}
LIKE_LLAMA |= {"remove_extra_whitespaces": False, "split_digits": True, "allow_whitespace_only_pieces": True}
SENTENCEPIECE_STYLES = {
    "llama": LIKE_LLAMA,
    "gemma": LIKE_LLAMA | {"add_dummy_prefix": False, "user_defined_symbols": ["\n", "<left>"], "bos_id": 3},
    "unigram": {},
}


@functools.cache
def sentencepiece_model(name):
    lines = [*(BUILTIN / "evaluation.txt").read_text(encoding="utf-8").split("\n"), *cases.MIXED.split("\n")[:5]]
    model = io.BytesIO()
    options = {"vocab_size": 2000, "num_threads": 1, "minloglevel": 2, **SENTENCEPIECE_STYLES[name]}
    sentencepiece.SentencePieceTrainer.train(sentence_iterator=iter(lines), model_writer=model, **options)
    return model.getvalue()


def install_sentencepiece(folder, name="llama", **config):
    (folder / "tokenizer.model").write_bytes(sentencepiece_model(name))
    write_json(folder / "tokenizer_config.json", **config)
    return sentencepiece.SentencePieceProcessor(model_proto=sentencepiece_model(name))


@pytest.mark.parametrize("name", SENTENCEPIECE_STYLES)
def test_sentencepiece(encode, tmp_path, texts, name):
    library = install_sentencepiece(tmp_path, name, legacy=True)

    def expected(text):
        gaps_and_tokens = enumerate(re.split("(</?s>|<unk>)", text))
        return [i for at, part in gaps_and_tokens for i in ([library[part]] if at % 2 else library.encode(part))]

    ours = encode(tmp_path, texts)
    assert ours["bos"] == library.bos_id()
    assert_same_ids(texts, ours["ids"], map(expected, texts))


def test_sentencepiece_decodes(decode, tmp_path):
    library = install_sentencepiece(tmp_path)
    ids = [library.bos_id(), *library.encode("the ferry\nis 中 late"), library.eos_id()]
    assert decode(tmp_path, [ids]) == [" " + library.decode(ids)]


@pytest.mark.parametrize("options", [{}, {"legacy": True}, {"add_prefix_space": False}, {"add_bos_token": False}])
def test_sentencepiece_config_follows_transformers(encode, tmp_path, options):
    from transformers import AutoTokenizer

    listed = {"2000": {"content": "<|end|>", "special": True, "normalized": False, "rstrip": True}}
    config = {"tokenizer_class": "LlamaTokenizer", "add_bos_token": True, "added_tokens_decoder": listed}
    install_sentencepiece(tmp_path, **config | options)
    text = "the<|end|>  the</s>the<s>ferry is late"
    ours = encode(tmp_path, [text])
    start = [] if ours["bos"] is None else [ours["bos"]]
    assert start + ours["ids"][0] == AutoTokenizer.from_pretrained(tmp_path)(text).input_ids


@pytest.mark.parametrize(
    ("name", "bos"), [("LlamaTokenizerFast", 1), ("GemmaTokenizer", 1), ("PreTrainedTokenizerFast", None)]
)
def test_sentencepiece_class_gives_the_default_bos(encode, tmp_path, name, bos):
    library = install_sentencepiece(tmp_path, tokenizer_class=name)
    write_json(tmp_path / "added_tokens.json", **{"<|user|>": 2010})
    assert encode(tmp_path, ["a ferry<|user|>"]) == {"bos": bos, "ids": [[*library.encode("a ferry"), 2010]]}


def test_sentencepiece_refusals(run, build, tmp_path):
    def refusal():
        return run(build / "tare_tokenize", tmp_path, BUILTIN / "evaluation.txt", 1, 8, status=2).stderr

    install_sentencepiece(tmp_path, tokenizer_class="XGLMTokenizer")
    assert "XGLMTokenizer" in refusal()
    install_sentencepiece(tmp_path)
    model = sentencepiece_model("llama")
    for length in [*range(20_000, 20_030), len(model) - 1]:
        (tmp_path / "tokenizer.model").write_bytes(model[:length])
        assert "tokenizer.model: it is damaged" in refusal()


@pytest.fixture(scope="module")
def ranks(gpt2):
    """GPT-2's tokens, then pieces of the mixed text and of runs, which show where a pattern cuts."""
    from transformers.convert_slow_tokenizer import bytes_to_unicode

    byte_of = {character: byte for byte, character in bytes_to_unicode().items()}
    vocabulary = json.loads((gpt2 / "vocab.json").read_text(encoding="utf-8"))
    tokens = [bytes(map(byte_of.get, token)) for token in sorted(vocabulary, key=vocabulary.get)[:-1]]
    mixed = cases.MIXED.encode()
    tokens += [mixed[at : at + length] for length in (2, 3, 4, 7) for at in range(len(mixed) - length)]
    return list(dict.fromkeys(tokens))


@pytest.mark.parametrize(
    ("pattern", "file", "name", "size"),
    [
        ("kimi", "tiktoken.model", "TikTokenTokenizer", 0),
        ("qwen", "qwen.tiktoken", "QWenTokenizer", 0),
        ("llama3", "tokenizer.model", None, 128_000),
        ("gpt4o", "tokenizer.model", "PreTrainedTokenizerFast", 200_000),  # Llama 4.
    ],
)
def test_tiktoken(encode, tmp_path, ranks, texts, pattern, file, name, size):
    tokens = ranks + [b"\xff%d" % rank for rank in range(len(ranks), size)]
    (tmp_path / file).write_bytes(b"".join(b"%s %d\n" % (base64.b64encode(t), i) for i, t in enumerate(tokens)))
    built_in = {"kimi": [], "qwen": ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]}
    special = {t: len(tokens) + i for i, t in enumerate(built_in.get(pattern, ["<|begin_of_text|>"]))}
    special["<left>"] = len(tokens) + 250
    listed = {special["<left>"]: {"content": "<left>"}}
    write_json(tmp_path / "tokenizer_config.json", tokenizer_class=name, added_tokens_decoder=listed)
    library = tiktoken.Encoding(
        pattern,
        pat_str=cases.SPLIT_PATTERNS[pattern][0],
        mergeable_ranks={token: rank for rank, token in enumerate(tokens)},
        special_tokens=special,
    )
    normal = [unicodedata.normalize("NFC", text) if pattern == "qwen" else text for text in texts]
    ours = encode(tmp_path, texts)
    assert ours["bos"] == special.get("<|begin_of_text|>")
    assert_same_ids(texts, ours["ids"], (library.encode(text, allowed_special="all") for text in normal))


@pytest.mark.parametrize(
    ("model_type", "config"),
    [
        ("gpt2", {}),
        ("gpt2", {"add_prefix_space": True}),
        ("opt", {"add_bos_token": True, "bos_token": {"__type": "AddedToken", "content": "<|endoftext|>"}}),
        ("qwen2", {"added_tokens_decoder": {"50257": {"content": "<|im_end|>", "special": True}}}),
    ],
)
def test_vocab_and_merges_follow_transformers(encode, gpt2, tmp_path, model_type, config):
    from transformers import AutoTokenizer

    for name in ("vocab.json", "merges.txt"):
        shutil.copy(gpt2 / name, tmp_path)
    write_json(tmp_path / "config.json", model_type=model_type)
    write_json(tmp_path / "tokenizer_config.json", **config)
    ours = encode(tmp_path, HARD_TEXTS)
    start = [] if ours["bos"] is None else [ours["bos"]]
    expected = AutoTokenizer.from_pretrained(tmp_path)(HARD_TEXTS).input_ids
    assert_same_ids(HARD_TEXTS, (start + ids for ids in ours["ids"]), expected)
