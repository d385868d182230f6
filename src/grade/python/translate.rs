//! Rewrites a pattern of Python's `re` for the `regex` crate, or refuses it. Nothing passes through unread.
//!
//! The crate cannot look around. A look-behind that starts the pattern, and a look-ahead or `$` that ends it, are
//! matched as plain text instead, and an empty group marks where Python's match starts or ends.

use std::str::Chars;

#[derive(Default)]
pub struct Translation {
    pub pattern: String,
    /// The numbers, in `pattern`, of the original's groups.
    pub groups: Vec<usize>,
    /// The number of the group that marks the end of the look-behind.
    pub start_mark: Option<usize>,
    /// The look-behind is at most this many characters wide.
    pub behind_width: usize,
    pub end_marks: Vec<usize>,
    pub has_word_boundary: bool,
    pub ignores_case: bool,
    /// It has an alternative or a lazy repeat, so it may match nothing where it could also match something.
    pub may_prefer_empty: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum GroupKind {
    #[default]
    Plain,
    Behind,
    Ahead,
}

#[derive(Default)]
struct Group {
    kind: GroupKind,
    /// The alternative that is being read has come to an end mark, so nothing may follow.
    has_ended: bool,
    earlier_has_ended: bool,
}

struct Translator<'a> {
    chars: Chars<'a>,
    out: Translation,
    group: Group,
    outer_groups: Vec<Group>,
    group_count: usize,
    is_multiline: bool,
}

/// None if the pattern uses anything that cannot be matched as Python would.
pub fn translate(source: &str) -> Option<Translation> {
    let mut translator = Translator {
        chars: source.chars(),
        out: Translation::default(),
        group: Group::default(),
        outer_groups: Vec::new(),
        group_count: 0,
        is_multiline: false,
    };
    translator.read_flags();
    if translator.take("(?<=") {
        translator.out.behind_width = source.len();
        translator.enter(GroupKind::Behind, "(?:");
    }
    while let Some(c) = translator.chars.next() {
        translator.read(c)?;
    }
    translator.outer_groups.is_empty().then_some(translator.out)
}

impl Translator<'_> {
    fn take(&mut self, prefix: &str) -> bool {
        let Some(rest) = self.chars.as_str().strip_prefix(prefix) else { return false };
        self.chars = rest.chars();
        true
    }

    fn read_flags(&mut self) {
        while let Some((flags, rest)) = self.chars.as_str().strip_prefix("(?").and_then(|rest| rest.split_once(')'))
            && flags.chars().all(|flag| "imsu".contains(flag))
        {
            self.is_multiline |= flags.contains('m');
            self.out.ignores_case |= flags.contains('i');
            self.out.pattern += &format!("(?{flags})");
            self.chars = rest.chars();
        }
    }

    fn read(&mut self, c: char) -> Option<()> {
        match c {
            '|' => return self.alternative(),
            ')' => return self.close_group(),
            _ if self.group.has_ended => return None,
            '(' => return self.open_group(),
            '[' => return self.class(),
            '\\' => return self.escape(),
            '*' | '+' | '?' => return self.repeat(&c.to_string()),
            '{' => return self.brace(),
            '$' if !self.is_multiline => {
                self.mark_end()?;
                self.out.pattern += r"\n?\z";
                self.group.has_ended = true;
            }
            '.' | '^' | '$' => self.out.pattern.push(c),
            _ => self.literal(c),
        }
        Some(())
    }

    fn literal(&mut self, c: char) {
        self.out.pattern += &regex::escape(c.encode_utf8(&mut [0; 4]));
    }

    fn alternative(&mut self) -> Option<()> {
        if self.outer_groups.is_empty() && self.out.start_mark.is_some() {
            return None;
        }
        self.group.earlier_has_ended |= std::mem::take(&mut self.group.has_ended);
        self.out.may_prefer_empty = true;
        self.out.pattern.push('|');
        Some(())
    }

    fn is_inside(&self, kind: GroupKind) -> bool {
        self.group.kind == kind || self.outer_groups.iter().any(|group| group.kind == kind)
    }

    fn next_group_number(&mut self) -> usize {
        self.group_count += 1;
        self.group_count
    }

    fn mark_end(&mut self) -> Option<()> {
        if self.is_inside(GroupKind::Behind) {
            return None;
        }
        let number = self.next_group_number();
        self.out.end_marks.push(number);
        self.out.pattern += "()";
        Some(())
    }

    fn enter(&mut self, kind: GroupKind, opening: &str) {
        self.outer_groups.push(std::mem::replace(&mut self.group, Group { kind, ..Group::default() }));
        self.out.pattern += opening;
    }

    fn open_group(&mut self) -> Option<()> {
        for opening in ["(?:", "(?i:", "(?s:"] {
            if self.take(&opening[1..]) {
                self.out.ignores_case |= opening == "(?i:";
                self.enter(GroupKind::Plain, opening);
                return Some(());
            }
        }
        if self.take("?=") {
            self.mark_end()?;
            self.enter(GroupKind::Ahead, "(?:");
            return Some(());
        }
        if self.take("?P<") {
            self.chars.find(|&c| c == '>')?;
        }
        if self.take("?") || self.is_inside(GroupKind::Ahead) || self.is_inside(GroupKind::Behind) {
            return None;
        }
        let number = self.next_group_number();
        self.out.groups.push(number);
        self.enter(GroupKind::Plain, "(");
        Some(())
    }

    fn close_group(&mut self) -> Option<()> {
        let closed = std::mem::replace(&mut self.group, self.outer_groups.pop()?);
        self.group.has_ended = closed.has_ended || closed.earlier_has_ended || closed.kind == GroupKind::Ahead;
        self.out.pattern.push(')');
        if closed.kind == GroupKind::Behind {
            self.out.start_mark = Some(self.next_group_number());
            self.out.pattern += "()";
            if self.chars.as_str().starts_with(['*', '+', '?', '{']) {
                return None;
            }
        }
        Some(())
    }

    fn repeat(&mut self, operator: &str) -> Option<()> {
        self.out.pattern += operator;
        if self.take("?") {
            self.out.may_prefer_empty = true;
            self.out.pattern.push('?');
        }
        // To Python a further `+` makes the repeat possessive.
        if self.take("+") || self.is_inside(GroupKind::Behind) {
            return None;
        }
        Some(())
    }

    /// A brace that starts no count is a plain character.
    fn brace(&mut self) -> Option<()> {
        let is_count =
            |inside: &str| !inside.is_empty() && inside.replacen(',', "", 1).bytes().all(|byte| byte.is_ascii_digit());
        let Some((count, rest)) = self.chars.as_str().split_once('}').filter(|(inside, _)| is_count(inside)) else {
            self.literal('{');
            return Some(());
        };
        self.chars = rest.chars();
        let least = if count.starts_with(',') { "0" } else { "" };
        self.repeat(&format!("{{{least}{count}}}"))
    }

    fn escape(&mut self) -> Option<()> {
        if self.take("b") {
            self.out.has_word_boundary = true;
            self.out.pattern += r"\b";
        } else if self.take("A") {
            self.out.pattern += r"\A";
        } else if self.take("Z") {
            self.out.pattern += r"\z";
        } else {
            self.escaped_item()?;
        }
        Some(())
    }

    /// An escape that means the same inside a class and outside it.
    fn escaped_item(&mut self) -> Option<()> {
        const CLASSES: [(&str, &str); 6] = [
            ("d", r"\d"),
            ("D", r"\D"),
            ("s", r"[\s\x1c-\x1f]"),
            ("S", r"[^\s\x1c-\x1f]"),
            ("w", r"[\p{L}\p{N}_]"),
            ("W", r"[^\p{L}\p{N}_]"),
        ];
        for (letter, class) in CLASSES {
            if self.take(letter) {
                self.out.pattern += class;
                return Some(());
            }
        }
        let c = super::escaped(&mut self.chars)?;
        self.literal(c);
        Some(())
    }

    /// Python has no nested classes and no set operations, so `[`, `&&` and `--` are plain characters here.
    fn class(&mut self) -> Option<()> {
        let opening = if self.take("^") { "[^" } else { "[" };
        self.out.pattern += opening;
        loop {
            self.class_item()?;
            if !self.chars.as_str().starts_with("-]") && self.take("-") {
                self.out.pattern.push('-');
                self.class_item()?;
            }
            if self.take("]") {
                self.out.pattern.push(']');
                return Some(());
            }
        }
    }

    fn class_item(&mut self) -> Option<()> {
        match self.chars.next()? {
            '\\' => self.escaped_item()?,
            c => self.literal(c),
        }
        Some(())
    }
}
