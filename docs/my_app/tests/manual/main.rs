//! Tests the manual as a whole. The other pages' examples are onceflow's doctests.

mod pages;
mod sagas;

mod readme {
    include!(concat!(env!("OUT_DIR"), "/readme.rs"));

    #[test]
    fn runs() {
        main().unwrap();
    }
}

#[expect(
    dead_code,
    reason = "`main` has a fixed port; `scripts/outside` runs it"
)]
mod tutorial {
    include!(concat!(env!("OUT_DIR"), "/tutorial.rs"));

    #[tokio::test]
    async fn each_curl_gets_the_reply_shown() {
        let (_flow, orders) = open("sqlite::memory:").await.unwrap();
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        tokio::spawn(axum::serve(listener, routes(orders)).into_future());

        let client = reqwest::Client::builder().no_proxy().build().unwrap();
        let json = |text: &str| serde_json::from_str::<serde_json::Value>(text).unwrap();
        let page = include_str!("../../../tutorial.md");
        let (mut lines, mut sent) = (page.lines(), 0);
        while let Some(curl) = lines.find_map(|line| line.strip_prefix("$ curl 127.0.0.1:3000")) {
            let (path, body) = curl.split_once(" --json ").unwrap();
            let request = (client.post(format!("http://{address}{path}")))
                .header("content-type", "application/json")
                .body(body.trim_matches('\'').to_owned());
            let reply = request.send().await.unwrap().text().await.unwrap();
            assert_eq!(json(&reply), json(lines.next().unwrap()), "{curl}");
            sent += 1;
        }
        assert_eq!(sent, page.matches("$ curl").count());
    }
}
