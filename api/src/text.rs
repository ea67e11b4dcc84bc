//! Makes another program's words safe to print.

const MAX_SENTENCE_CHARS: usize = 3000;

/// On one line, without control characters, and bounded.
pub fn printable(text: &str) -> String {
    let mut line = String::new();
    for character in text.chars().take(MAX_SENTENCE_CHARS) {
        match character {
            '"' | '\'' | '\\' => line.push(character),
            _ => line.extend(character.escape_debug()),
        }
    }
    line
}
