//! Settings that are refused. Nothing here opens a socket.

use super::super::Protocol;
use super::*;

#[test]
fn a_bad_setting_is_named_but_not_quoted() {
    type Spoil = fn(&mut Settings);
    let cases: [(&str, Spoil); 10] = [
        ("the URL", |s| s.url = "hunter2".into()),
        ("the URL", |s| s.url = "ftp://u:hunter2@localhost/".into()),
        ("the URL", |s| s.url = "http://u:hunter2/x@localhost/".into()),
        ("bucket or a key", |s| s.protocol = Protocol::S3),
        ("the S3 URL", |s| s.url = "s3://u:hunter2@b/k".into()),
        ("header 0", |s| s.headers = vec!["hunter2".into()]),
        ("header 0", |s| s.headers = vec!["A: hunter2\r\nB: 1".into()]),
        ("more than 64", |s| s.headers = vec!["A: 1".into(); 65]),
        ("/nowhere", |s| s.ca_paths = vec!["/nowhere".into()]),
        ("no usable", |s| s.ca_paths = vec!["/dev/zero".into()]),
    ];
    for (words, spoil) in cases {
        let mut settings = Settings::new("http://localhost/a");
        spoil(&mut settings);
        let error = name_of(&settings).unwrap_err();
        assert_says(&error, words);
        assert!(!error.is_transient() && !format!("{error:?}").contains("hunter2"));
    }
}
