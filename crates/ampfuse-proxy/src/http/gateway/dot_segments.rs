//! Finds paths that would leave an upstream's `url`, in any way that some server reads them.

use percent_encoding::percent_decode;

/// A path that is percent-encoded this many times over is rejected, since no ordinary client sends one.
const MAX_DECODINGS: usize = 5;

/// Spellings that some servers turn into a dot or a slash: overlong UTF-8, `%u` escapes and full-width forms.
const ALIASES: [(&[u8], u8); 9] = [
    (b"\xc0\xae", b'.'),
    (b"\xc0\xaf", b'/'),
    (b"\xc1\x9c", b'/'),
    (b"%u002e", b'.'),
    (b"%u002f", b'/'),
    (b"%u005c", b'/'),
    ("\u{ff0e}".as_bytes(), b'.'),
    ("\u{ff0f}".as_bytes(), b'/'),
    (b"\\", b'/'),
];

/// Whether `rest`, the part of a request's path that is appended to `url`, climbs above it by `..` segments.
#[inline]
pub fn climbs_out(rest: &str) -> bool {
    let is_plain = rest.bytes().all(|byte| byte != b'%' && byte.is_ascii())
        && !rest.as_bytes().windows(2).any(|pair| pair == b"..");
    !is_plain && rest.split('/').try_fold(0, depth_after).is_none()
}

/// The least depth below `url` that a server can be at after this segment, or `None` if that is above it.
///
/// Servers differ on which encoded slashes separate segments. So every `..` counts, but only one step down does.
fn depth_after(mut depth: usize, segment: &str) -> Option<usize> {
    let mut has_descended = false;
    for piece in decode(segment)?.split(|&byte| byte == b'/') {
        // Tomcat ignores what follows a `;`, C strings end at a NUL, and Windows drops final spaces.
        match piece.split(|byte| b";?#\0".contains(byte)).next()?.trim_ascii() {
            b".." => depth = depth.checked_sub(1)?,
            b"." | b"" => {}
            _ => depth += usize::from(!std::mem::replace(&mut has_descended, true)),
        }
    }
    Some(depth)
}

fn decode(segment: &str) -> Option<Vec<u8>> {
    let mut bytes = segment.as_bytes().to_vec();
    for _ in 0..MAX_DECODINGS {
        let decoded: Vec<u8> = percent_decode(&bytes).collect();
        if decoded == bytes {
            return Some(replace_aliases(&bytes));
        }
        bytes = decoded;
    }
    None
}

fn replace_aliases(mut bytes: &[u8]) -> Vec<u8> {
    let mut replaced = Vec::with_capacity(bytes.len());
    while let Some(&first) = bytes.first() {
        let is_next = |alias: &[u8]| bytes.get(..alias.len()).is_some_and(|next| next.eq_ignore_ascii_case(alias));
        let alias = ALIASES.iter().find(|(alias, _)| is_next(alias));
        let (length, byte) = alias.map_or((1, first), |&(alias, byte)| (alias.len(), byte));
        replaced.push(byte);
        bytes = &bytes[length..];
    }
    replaced
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_that_climbs_out_is_found_however_it_is_encoded() {
        let paths = r"/.. /../a /a/../../b /./.. //.. /a//../.. /%2e%2E/a /.%2e /..%2fa /%2e%2e%5ca /..\a /%252e%252e/a
            /..;x/a /;x/.. /..%00/a /..%20/a /%c0%ae%c0%ae/a /..%c0%afa /%u002E%u002e/a /%ef%bc%8e%ef%bc%8e/a /．．/a
            /a%2fb/../../c /a\b%2f..%2f.. /%2e/.. /%25252525252e";
        assert_eq!(paths.split_whitespace().filter(|path| !climbs_out(path)).collect::<Vec<_>>(), [""; 0]);
    }

    #[test]
    fn dots_that_stay_inside_are_allowed() {
        let paths =
            "/ * /a..b/... /..a/b.. /a/../b /a/b/../.. /./a /.well-known/a /group%2Fproject/.. /100%25 /% /größe";
        assert_eq!(paths.split(' ').chain([""]).filter(|path| climbs_out(path)).collect::<Vec<_>>(), [""; 0]);
    }
}
