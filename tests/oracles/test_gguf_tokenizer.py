"""From tare's GGUF files, llama.cpp and tare both get the ids that the source's tokenizer gives in transformers."""

import base64
import functools
import json
import re
import shutil
import unicodedata

import pytest
import tiktoken
import tokenizer_cases as cases
from gguf_vocabularies import engine, to_gguf, write_json, write_llama
from test_tokenizer import BUILTIN, assert_same_ids, install_sentencepiece
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, pre_tokenizers
from transformers import AutoTokenizer

ROWS = 2100
PROSE = (BUILTIN / "evaluation.txt").read_text(encoding="utf-8")
CORPUS = [*PROSE[:40_000].split("\n\n"), *[cases.MIXED] * 5]
# llama.cpp does not normalize, takes no NUL from its tool, and knows only ASCII's contractions.
HARD = "Start" + "|".join([cases.MIXED, *cases.random_texts(300), PROSE[:8000]])
HARD = unicodedata.normalize("NFC", re.sub("[\0\u017f]", "", HARD))
# llama.cpp's approximate patterns agree on text without marks, capitals inside a word, or a few rare signs.
UNCASED = "".join(c for c in HARD.lower() if not re.match("M|Lu|Lt", unicodedata.category(c))) + " The END"
APPROXIMATED = {
    "gpt-4o": UNCASED,
    "tekken": UNCASED,
    "tiny_aya": re.sub(r"\d+", lambda digits: f".{digits[0]}.", UNCASED),
    "kimi-k2": re.sub("[\u2e80-\u2fdf\u3005-\u303b]", "", UNCASED),
    "deepseek-v3": HARD.replace("~", ""),
}

GPT2_WORDS = pre_tokenizers.ByteLevel(add_prefix_space=False)
BYTES = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)


def splitting(*patterns, behavior="isolated", invert=False):
    return [*(pre_tokenizers.Split(Regex(pattern), behavior, invert) for pattern in patterns), BYTES]


LLAMA3, QWEN, GPT4O = (cases.SPLIT_PATTERNS[name][0] for name in ("llama3", "qwen", "gpt4o"))
PRE_TOKENIZERS = {
    "smollm": [pre_tokenizers.Digits(individual_digits=True), GPT2_WORDS],
    "llama-bpe": splitting(LLAMA3),
    "dbrx": splitting(LLAMA3, behavior="removed", invert=True),  # OLMo 2, Phi-4 and Granite 4 write it so.
    "qwen2": splitting(QWEN),
    "qwen35": splitting(QWEN.replace(r"?\p{L}+", r"?[\p{L}\p{M}]+").replace(r"[^\s\p{L}", r"[^\s\p{L}\p{M}")),
    "seed-coder": splitting(QWEN.replace(r"\p{N}]+[\r\n]*", r"\p{N}\r\n]+")),
    "deepseek-v3": splitting(*cases.SPLIT_PATTERNS["deepseek3"]),
    "bloom": splitting(*cases.SPLIT_PATTERNS["bloom"]),
    "gpt-4o": splitting(GPT4O),
    "tekken": splitting(GPT4O.replace(cases.CONTRACTION + "?", "").replace("{1,3}", "")),
    "tiny_aya": splitting(r"\d{1,3}(?=(?:\d{3})*\b)", GPT4O),
    "kimi-k2": splitting(*cases.SPLIT_PATTERNS["kimi"]),
}


@functools.cache
def trained(*steps):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(list(steps))
    lines = [line[at : at + 60] for line in CORPUS for at in range(0, len(line), 60)]
    cases.train(tokenizer, lines, initial_alphabet=BYTES.alphabet(), max_token_length=8)
    return tokenizer.to_str()


def byte_level(steps, trained_with=(BYTES,), ignore_merges=False):
    """By default the merges cross every boundary of a word, so that a wrong cut shows in the ids."""
    tokenizer = Tokenizer.from_str(trained(*trained_with))
    tokenizer.model.ignore_merges = ignore_merges
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(steps)
    tokenizer.add_special_tokens(["<|begin_of_text|>", "<|endoftext|>", "<|im_start|>", "<|im_end|>", "</s>"])
    tokenizer.add_tokens(["<left>", "two  spaces"])
    return tokenizer


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "model").mkdir()
    return tmp_path / "model"


def save(tokenizer, folder, **config):
    tokenizer.save(str(folder / "tokenizer.json"))
    write_json(folder / "tokenizer_config.json", tokenizer_class="PreTrainedTokenizerFast", **config)


def pre_of(file):
    """The gguf package takes seconds over the long lists, so this finds the key by its bytes."""
    found = re.search(rb"tokenizer\.ggml\.pre\x08\0\0\0(.)\0{7}", data := file.read_bytes(), re.DOTALL)
    return data[found.end() :][: found[1][0]].decode()


@pytest.fixture
def llama_cpp(run, tmp_path):
    """Gives the ids, and those at which generation ends."""

    def tokenize(file, text):
        (tmp_path / "text").write_bytes(text.encode())
        done = run(engine("llama-tokenize"), "-m", file, "-f", tmp_path / "text", "--ids", "--no-escape")
        return json.loads(done.stdout), {int(id_) for id_ in re.findall(r"EOG token += (\d+)", done.stderr)}

    return tokenize


@pytest.fixture
def check(run, build, llama_cpp, tmp_path):
    """tare must agree with llama.cpp on all of the hard text, and both with `encode` on `text`."""

    def in_tare(file, *mode, inputs):
        (tmp_path / "inputs.json").write_text(json.dumps(inputs))
        return json.loads(run(build / "tare_tokenize", file, *mode, tmp_path / "inputs.json").stdout)

    def check(file, encode, text=HARD):
        theirs = {one: llama_cpp(file, one)[0] for one in {text, HARD}}
        assert_same_ids([text], [theirs[text]], [encode(text)])
        ours = in_tare(file, inputs=[*theirs, PROSE[:2000]])
        start = [] if ours["bos"] is None else [ours["bos"]]
        assert_same_ids(theirs, (start + ids for ids in ours["ids"][:-1]), theirs.values())
        assert in_tare(file, "decode", inputs=[start + ours["ids"][-1]])["texts"][0].strip() == PROSE[:2000].strip()

    return check


def in_transformers(folder):
    return AutoTokenizer.from_pretrained(folder).encode


def test_gpt2(tare, check, gpt2, folder):
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(gpt2 / name, folder)
    file, warnings = to_gguf(tare, folder, 50257, eos_token_id=50256)
    assert (pre_of(file), warnings) == ("gpt-2", [])
    check(file, in_transformers(gpt2))


@pytest.mark.parametrize("pre", PRE_TOKENIZERS)
def test_byte_level(tare, check, folder, pre):
    tokenizer = byte_level(PRE_TOKENIZERS[pre], ignore_merges=pre in ("llama-bpe", "tekken", "gpt-4o"))
    if pre == "qwen2":
        tokenizer.normalizer = normalizers.NFC()
    if pre == "llama-bpe":  # Without some merges, only ignore_merges reaches their words.
        tokenizer = without_merges(tokenizer)
        tokenizer.post_processor = cases.starting_with("<|begin_of_text|>", tokenizer)
    save(tokenizer, folder, eos_token="<|im_end|>")
    file, warnings = to_gguf(tare, folder, ROWS)
    assert pre_of(file) == pre
    assert [warning for warning in warnings if pre not in APPROXIMATED or "some words" not in warning] == []
    check(file, in_transformers(folder), APPROXIMATED.get(pre, HARD))


def without_merges(tokenizer):
    file = json.loads(tokenizer.to_str())
    del file["model"]["merges"][500::7]
    return Tokenizer.from_str(json.dumps(file))


def test_other_cuts_pass_where_no_merge_crosses_them(tare, check, folder):
    steps = [pre_tokenizers.Punctuation("contiguous"), GPT2_WORDS, pre_tokenizers.Digits(individual_digits=True)]
    save(byte_level(steps, trained_with=steps), folder, eos_token="<|im_end|>")  # This is Falcon 3's.
    file, _ = to_gguf(tare, folder, ROWS)
    check(file, in_transformers(folder), PROSE[:20_000])


def test_vocab_and_merges(tare, check, folder):
    tokenizer = byte_level(splitting(QWEN))
    tokenizer.model.save(str(folder))
    listed = {id_: token.__getstate__() for id_, token in tokenizer.get_added_tokens_decoder().items()}
    write_json(folder / "tokenizer_config.json", tokenizer_class="Qwen2Tokenizer", added_tokens_decoder=listed)
    check(to_gguf(tare, folder, ROWS, eos_token_id=2001)[0], in_transformers(folder))


def test_tiktoken(tare, check, folder):
    from transformers.convert_slow_tokenizer import bytes_to_unicode

    byte_of = {character: byte for byte, character in bytes_to_unicode().items()}
    vocabulary = byte_level(splitting(QWEN)).get_vocab(with_added_tokens=False)
    ranks = {bytes(map(byte_of.get, token)): rank for token, rank in vocabulary.items()}
    (folder / "qwen.tiktoken").write_bytes(b"".join(b"%s %d\n" % (base64.b64encode(t), i) for t, i in ranks.items()))
    special = {token: len(ranks) + i for i, token in enumerate(["<|endoftext|>", "<|im_start|>", "<|im_end|>"])}
    library = tiktoken.Encoding("qwen", pat_str=QWEN, mergeable_ranks=ranks, special_tokens=special)
    file, _ = to_gguf(tare, folder, ROWS, eos_token_id=len(ranks))  # Half of Qwen's extra tokens have no row.
    check(file, lambda text: library.encode(text, allowed_special="all"))


@pytest.mark.parametrize("name", ["llama", "gemma"])
def test_sentencepiece(tare, check, folder, name):
    library = install_sentencepiece(folder, name, legacy=True)

    def encode(text):
        parts = enumerate(re.split("(</?s>|<unk>)", text))
        return [
            library.bos_id(),
            *(i for at, part in parts for i in ([library[part]] if at % 2 else library.encode(part))),
        ]

    file, warnings = to_gguf(tare, folder, ROWS, eos_token_id=2)
    assert warnings == []
    check(file, encode)


def sentencepiece_style(form):
    file = json.loads(cases.llama2_style(form, [text.replace("<|", "") for text in CORPUS]).to_str())
    del file["added_tokens"][3:]
    return Tokenizer.from_str(json.dumps(file))


@pytest.mark.parametrize("form", ["prepend", "gemma"])
def test_sentencepiece_style_json(tare, check, folder, form):
    tokenizer = sentencepiece_style(form)
    if form == "gemma":
        tokenizer.normalizer = normalizers.Replace(" ", "▁")
        tokenizer.add_tokens([AddedToken(text, normalized=False) for text in ("\n", "\n\n", "<left>")])
    save(tokenizer, folder, eos_token="</s>")
    file, warnings = to_gguf(tare, folder, ROWS)
    assert warnings == []
    check(file, in_transformers(folder))


def test_warns_of_the_space_that_llama_cpp_puts_after_added_tokens(tare, check, folder):
    save(sentencepiece_style("metaspace"), folder, eos_token="</s>")
    file, (warning,) = to_gguf(tare, folder, ROWS)
    assert "the text beside added tokens" in warning
    check(file, in_transformers(folder), re.sub("</?s>", "", HARD))


@pytest.mark.parametrize(("name", "strips"), [("tuned", True), ("not-Phi3", False)])
def test_phi3_is_told_by_its_tokens_and_not_by_its_name(tare, check, tmp_path, name, strips):
    tokenizer = sentencepiece_style("prepend")
    if strips:
        tokenizer.add_special_tokens(["<|endoftext|>", *(AddedToken(t, rstrip=True) for t in ("<|end|>", "</s>"))])
    (folder := tmp_path / name).mkdir()
    save(tokenizer, folder, eos_token="</s>")
    check(to_gguf(tare, folder, ROWS)[0], in_transformers(folder), "a<|end|>\n b</s> c<s> d")


@pytest.mark.parametrize(("always", "ends"), [(70, True), (2000, False)])
def test_generation_ends_at_every_eos(tare, llama_cpp, folder, always, ends):
    save(
        byte_level([GPT2_WORDS]),
        folder,
        eos_token="<|endoftext|>",
        chat_template="{{ messages[0].content + eos_token }}",
    )
    write_json(folder / "generation_config.json", eos_token_id=[2003, 2002, 70])
    file, _ = to_gguf(tare, folder, ROWS, always=always)
    ids, theirs = llama_cpp(file, "a<|endoftext|>")
    assert theirs == {2001, 2002, 2003, 70, 2004}  # It knows the last, </s>, by its spelling.
    report = tare("generate", file, "--chat", "--prompt", "a", "--max-tokens", 3)
    assert (report["prompt_tokens"], report["token_ids"]) == (len(ids), [always] * (1 if ends else 3))


def lower_cased():
    tokenizer = byte_level([GPT2_WORDS])
    tokenizer.normalizer = normalizers.Lowercase()
    return tokenizer


@pytest.mark.parametrize(
    ("make", "rows", "cause"),
    [
        (lambda: byte_level(splitting("[a-m]+")), ROWS, "none of its built-in pre-tokenizers"),
        (lambda: byte_level([pre_tokenizers.ByteLevel(add_prefix_space=True)]), ROWS, "none of its built-in"),
        (lambda: without_merges(byte_level(splitting(QWEN), ignore_merges=True)), ROWS, "formed by other rules"),
        (lower_cased, ROWS, "it would give other tokens for"),
        (lambda: Tokenizer(models.BPE({"a": 0, "b": 1}, [])), ROWS, "has no token <0x00>"),
        (lambda: byte_level([GPT2_WORDS]), 1024, "the embedding has only 1024 rows"),
    ],
    ids=["pattern", "prefix", "ignore_merges", "normalizer", "bytes", "rows"],
)
def test_refusals(run, build, folder, make, rows, cause):
    save(make(), folder)
    write_llama(folder, rows)
    done = run(build / "tare", "quantize", folder, "--algo", "BF16", "-o", folder.parent / "out", status=2)
    assert cause in done.stderr
    assert not (folder.parent / "out").exists()
