"""Texts that are hard to tokenize, and small tokenizers in the style of each family's file."""
# Characters that look like others are the point here.
# ruff: noqa: RUF001

import json
import random
import unicodedata

from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, pre_tokenizers, processors, trainers

MIXED = "\n".join(
    [
        " The ferry's late; they'll wait, WE'VE waited, I'M told it'S 12:45 ('\u017f, o'clock, l'été).",
        "Größere Straßen führen über İzmir nach Ærøskøbing. ΟΔΟΣ και οδός. Ёжик съел 1 234,56 ₽.",
        "Cafe\u0301 and café, \u1112\u1161\u11ab and 한글, a\u0323\u0307 and a\u0307\u0323, ﬁne ½ ² Ⅷ ｆｕｌｌ ㍿ ﷺ.",
        "今天的渡轮晚点了，我们等了四十五分钟。「フェリーは遅れています」と彼女は言った、ｶﾀｶﾅ々〆。",
        "تأخرت العبّارة ٤٥ دقيقة. המעבורת מאחרת. नौका ४५ मिनट देर से है। เรือมาสาย๔๕นาที",
        "👩\u200d👩\u200d👧 👍🏽 🇳🇴 ❤\ufe0f 1\ufe0f\u20e3 😀😀😀!!! 𝔘𝔫𝔦 \U000e0041\U0010ffff\ufffd",
        "def parseHTTPHeader(x_1: int = 0x1F) -> None:\n\tif x_1 >= 1000000:  # why?\r\n\t\treturn a/b//c\n/\n",
        '{"url": "https://example.org/a?b=c&d=%20", "path": "C:\\\\tmp", "sum": $5+^`|~}',
        "two  spaces   three\u00a0nbsp\u2003em\u3000wide \u180e\u180e x\u200bzero\u0085next\u2028line\x0b\x0c\x1c\x00 ",
        "trailing   \n\n\n   \n\t\r\r\n  12  345\n\n6 ▁marked ▁▁twice",
        "<s>start</s> <s> spaced </s><|endoftext|><|begin_of_text|>a<|im_start|>user\nhi<|im_end|>\n<|im_ <s",
        "x  <left>  y  <right> \n z <both> <both>\u3000w, cat concat cat_ cat. écat CAT <Mixed> <mixed> <s>s>  ",
    ]
)

FRAGMENTS = [
    *[" ", " ", "  ", "\n", "\r\n", "\t", "\u00a0", "\u180e", "▁", "-", "--", "'s", "'LL", "'", "/", ".", "_"],
    *["the", "The", "a", "b", "aa", "cat", "7", "2024", "\u0301", "\u0323", "é", "中文", "、", "ſ", "²"],
    *["<s>", "</s>", "<|endoftext|>", "<|im_end|>", "<left>", "<right>", "<both>", "<Mixed>", "<"],
]


def random_texts(count, any_character=False):
    """Unless asked for any, the characters are those of Unicode 3.2 whose category has stayed the same: the library
    normalizes and finds punctuation by tables much older than tare's."""
    rng = random.Random(20)

    def character():
        while True:
            c = chr(rng.randrange(rng.choice([0x80, 0x250, 0x3100, 0x10000, 0x20000, 0x110000])))
            old, new = unicodedata.ucd_3_2_0.category(c), unicodedata.category(c)
            if new != "Cs" and (any_character or old == new != "Cn"):
                return c

    def text():
        return "".join(rng.choice(FRAGMENTS) if rng.random() < 0.6 else character() for _ in range(rng.randrange(30)))

    return [text() for _ in range(count)]


CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
LEAD = r"[^\r\n\p{L}\p{N}]?"


def llama3_pattern(digits):
    return "|".join([CONTRACTION, LEAD + r"\p{L}+", digits, r" ?[^\s\p{L}\p{N}]+[\r\n]*", SPACES])


def cased_pattern(without="", line_ends=r"[\r\n/]"):
    upper, lower = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}" + without + "]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}" + without + "]"
    words = [f"{LEAD}{upper}*{lower}+{CONTRACTION}?", f"{LEAD}{upper}+{lower}*{CONTRACTION}?"]
    return "|".join([*words, r"\p{N}{1,3}", r" ?[^\s\p{L}\p{N}]+" + line_ends + "*", SPACES])


SPLIT_PATTERNS = {
    "llama3": [llama3_pattern(r"\p{N}{1,3}")],
    "qwen": [llama3_pattern(r"\p{N}")],
    "gpt4o": [cased_pattern()],
    "kimi": [r"[\p{Han}]+|" + cased_pattern(r"&&[^\p{Han}]", r"[\r\n]")],
    "deepseek3": [
        r"\p{N}{1,3}",
        "[一-龥\u3040-ゟ゠-ヿ]+",
        r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+"""
        r"| ?[\p{P}\p{S}]+[\r\n]*|" + SPACES,
    ],
    "bloom": [r" ?[^(\s|[.,!?…。，、।۔،])]+"],
}


def starting_with(token, tokenizer):
    special = [(token, tokenizer.token_to_id(token))]
    return processors.TemplateProcessing(single=f"{token} $A", pair=f"{token} $A {token} $B", special_tokens=special)


def train(tokenizer, corpus, **options):
    tokenizer.train_from_iterator(corpus, trainers.BpeTrainer(vocab_size=2000, show_progress=False, **options))


def byte_level_style(name, corpus):
    tokenizer = Tokenizer(models.BPE(ignore_merges=name in ("llama3", "gpt4o")))
    splits = [pre_tokenizers.Split(Regex(pattern), "isolated") for pattern in SPLIT_PATTERNS[name]]
    spell = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([*splits, spell])
    train(tokenizer, corpus, initial_alphabet=spell.alphabet())
    if name == "qwen":
        tokenizer.normalizer = normalizers.NFC()
    if name == "llama3":  # Without some merges, only ignore_merges reaches their words.
        file = json.loads(tokenizer.to_str())
        del file["model"]["merges"][500::7]
        tokenizer = Tokenizer.from_str(json.dumps(file))
    tokenizer.add_special_tokens(["<|begin_of_text|>", "<|endoftext|>", "<|im_start|>", "<|im_end|>"])
    if name == "llama3":
        steps = [processors.ByteLevel(), starting_with("<|begin_of_text|>", tokenizer)]
        tokenizer.post_processor = processors.Sequence(steps)
    return tokenizer


def llama2_style(form, corpus):
    """SentencePiece's way: spaces become a mark, and the whole text is one word."""
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>", fuse_unk=True, byte_fallback=True))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    reserved = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    train(tokenizer, corpus, special_tokens=reserved, limit_alphabet=120)
    file = json.loads(tokenizer.to_str())
    del file["added_tokens"][3:]
    file["model"]["vocab"]["▁▁"] = len(file["model"]["vocab"])
    file["model"]["merges"].append(["▁", "▁"])
    tokenizer = Tokenizer.from_str(json.dumps(file))
    if form == "metaspace":
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    else:
        tokenizer.pre_tokenizer = None
        tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    tokenizer.add_tokens([AddedToken("cat", normalized=True)])
    tokenizer.post_processor = starting_with("<s>", tokenizer)
    return tokenizer


def revealing(normalizer=None, pre_tokenizer=None):
    """A tokenizer.json whose ids show every byte and every boundary. Each piece is given a leading mark, which no
    trained vocabulary can be trusted to do: there a wrong cut often gives the same tokens."""
    vocabulary = {f"<0x{byte:02X}>": byte for byte in range(256)}
    mark = {"type": "Metaspace", "replacement": "\U0010fffd", "prepend_scheme": "always", "split": False}
    steps = [pre_tokenizer] if pre_tokenizer else []
    steps.append({"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False})
    if "ByteLevel" in json.dumps(pre_tokenizer):
        steps.pop()
    return {
        "added_tokens": [added("<s>", 256, special=True)],
        "normalizer": normalizer,
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [*steps, mark]},
        "model": {"type": "BPE", "vocab": vocabulary, "merges": [], "byte_fallback": True},
    }


def added(content, token_id, **flags):
    unset = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized", "special"], False)
    return {"id": token_id, "content": content, **unset, **flags}
