"""Chat templates by name: trl's, and small ones for the families that it doesn't have."""

from pathlib import Path

import trl

TRL_TEMPLATES = Path(trl.__file__).parent / "chat_templates"

# These lay out tools and calls as the published ones do, and leave out their instructions.
SMALL_TEMPLATES = {
    # Only the id shows which tool is called.
    "kimi_k2": (
        "{% if tools %}<|im_system|>tool_declare<|im_middle|>{{ tools | tojson }}<|im_end|>"
        "{% endif %}{% for m in messages %}<|im_{{ m.role }}|>{{ m.role }}<|im_middle|>"
        "{{ m.tool_call_id }}{{ m.content }}{% for c in m.tool_calls %}"
        "{{ '<|tool_calls_section_begin|>' if loop.first }}<|tool_call_begin|>{{ c.id }}"
        "<|tool_call_argument_begin|>{{ c.function.arguments | tojson }}<|tool_call_end|>"
        "{{ '<|tool_calls_section_end|>' if loop.last }}{% endfor %}<|im_end|>{% endfor %}"
        "{{ '<|im_assistant|>assistant<|im_middle|>' if add_generation_prompt }}"
    ),
    "minimax_m2": (
        "{{ tools | tojson }}{% for m in messages %}]~b]{{ m.role | replace('assistant', 'ai') }}\n"
        "{{ m.content }}{% for c in m.tool_calls %}{{ '<minimax:tool_call>\\n' if loop.first }}"
        '<invoke name="{{ c.function.name }}">\n{% for k, v in c.function.arguments.items() %}'
        '<parameter name="{{ k }}">{{ v if v is string else v | tojson }}</parameter>\n'
        "{% endfor %}</invoke>\n{{ '</minimax:tool_call>' if loop.last }}{% endfor %}[e~[\n"
        "{% endfor %}{{ ']~b]ai\\n<think>\\n' if add_generation_prompt }}"
    ),
    "nemotron_nano_2": (
        "{{ tools | tojson }}{% for m in messages %}<SPECIAL_11>{{ m.role | title }}\n"
        "{{ m.content }}{% if m.tool_calls %}<TOOLCALL>"
        "{{ m.tool_calls | map(attribute='function') | list | tojson }}</TOOLCALL>{% endif %}"
        "<SPECIAL_12>{% endfor %}{{ '<SPECIAL_11>Assistant\\n' if add_generation_prompt }}"
    ),
    # It tells the model of calls, and prints none.
    "smollm3": (
        "{{ tools | tojson }} <tool_call></tool_call>{% for m in messages %}"
        "<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
        "{{ '<|im_start|>assistant\\n' if add_generation_prompt }}"
    ),
}


def template_named(name):
    return SMALL_TEMPLATES.get(name) or (TRL_TEMPLATES / f"{name}.jinja").read_text()
