//! A web server for imports.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    thread,
};

use crate::harness::Scratch;

/// Serves the scratch directory's files, and gives the URL of its root.
pub fn web_server(here: &Scratch) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let root = here.path("");
    let url = format!("http://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for mut socket in listener.incoming().flatten() {
            let head: Vec<_> = BufReader::new(&socket)
                .lines()
                .map_while(Result::ok)
                .take_while(|line| !line.is_empty())
                .collect();
            let name = head[0].split([' ', '?']).nth(1).unwrap().trim_start_matches('/');
            let (status, body) =
                fs::read(root.join(name)).map_or((404, Vec::new()), |body| (200, body));
            write!(socket, "HTTP/1.1 {status} \r\nContent-Length: {}\r\n\r\n", body.len())
                .and_then(|()| socket.write_all(&body))
                .ok();
        }
    });
    url
}
