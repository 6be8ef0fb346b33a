//! A web server on loopback that runs `gpuacct web` on a made-up site.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Weak};

use crate::support::Ran;
use crate::support::records::Site;

/// Returns the address of the start page, without its last slash.
pub fn serve(site: &Arc<Site>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let base = format!("http://{}/gpu", listener.local_addr().unwrap());
    let site = Arc::downgrade(site);
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            // A browser opens connections that it may never use.
            let site = site.clone();
            std::thread::spawn(move || answer(&stream, &site));
        }
    });
    base
}

fn answer(mut stream: &TcpStream, site: &Weak<Site>) -> Option<()> {
    let lines = BufReader::new(stream).lines().map_while(Result::ok);
    let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
    let target = head.first()?.split(' ').nth(1)?.strip_prefix("/gpu")?;
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    let output = cgi(&*site.upgrade()?, path, query);
    write!(stream, "{}", output.replacen("Status:", "HTTP/1.0", 1)).ok()
}

pub fn cgi(site: &Site, path: &str, query: &str) -> String {
    let mut command = site.command("gpuacct web");
    command.env("REQUEST_METHOD", "GET").env("SCRIPT_NAME", "/gpu");
    Ran::of(command.env("PATH_INFO", path).env("QUERY_STRING", query)).ok()
}
