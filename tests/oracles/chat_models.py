"""Published chat templates, as TRL ships them, on a tokenizer of bytes."""

import importlib.util
import json
import shutil
from pathlib import Path

import tiny_models

PLAIN = "{% for m in messages %}[{{ m.role }}]{{ m.content }};{% endfor %}{{ '[assistant]' if add_generation_prompt }}"


def published(name):
    (package,) = importlib.util.find_spec("trl").submodule_search_locations
    return (Path(package) / "chat_templates" / f"{name}.jinja").read_text()


def with_template(folder, template, model=None):
    if model:
        shutil.copytree(model, folder)
    folder.mkdir(exist_ok=True)
    tiny_models.byte_tokenizer().save(str(folder / "tokenizer.json"))
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "bos_token": "<", "eos_token": "<|endoftext|>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    if template is not None:
        (folder / "chat_template.jinja").write_text(template)
    return folder


def turn(role, content, **more):
    return {"role": role, "content": content, **more}


def write_lines(file, records):
    file.write_text("".join(json.dumps(record) + "\n" for record in records))
    return file
