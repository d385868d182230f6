//! S3 and its likes, through `object_store` and the usual `AWS_` variables.

use super::bucket::{Condition, Listed, Object, Objects};
use crate::error::{Error, Result};
use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::aws::{AmazonS3, AmazonS3Builder};
use object_store::client::HttpError;
use object_store::list::{PaginatedListOptions, PaginatedListStore};
use object_store::path::Path;
use object_store::{BackoffConfig, GetOptions, ObjectStore, ObjectStoreExt, PutMode, RetryConfig, UpdateVersion};
use std::ops::Range;
use std::time::{Duration, Instant};

const REQUESTS_AT_ONCE: usize = 16;
/// How long a request is tried again, which is enough for a server to restart.
const PATIENCE: Duration = Duration::from_secs(30);

pub struct S3 {
    url: String,
    prefix: Path,
    client: AmazonS3,
    runtime: Option<tokio::runtime::Runtime>,
}

impl S3 {
    pub fn new(url: &str) -> Result<Self> {
        let address = url.trim_start_matches("s3://");
        let (bucket, prefix) = address.split_once('/').unwrap_or((address, ""));
        let backoff =
            BackoffConfig { init_backoff: Duration::from_millis(50), max_backoff: Duration::from_secs(2), base: 2.0 };
        let mut builder = AmazonS3Builder::from_env().with_bucket_name(bucket);
        builder = builder.with_retry(RetryConfig { backoff, max_retries: 40, retry_timeout: PATIENCE });
        let endpoint = ["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"]
            .iter()
            .find_map(|name| std::env::var(name).ok());
        if let Some(endpoint) = &endpoint {
            // Whoever writes an http:// endpoint means it, as the AWS command line assumes too.
            builder = builder.with_allow_http(endpoint.starts_with("http://"));
        }
        let shown_url = match endpoint {
            Some(endpoint) => format!("{url} at {}", crate::privacy::scrub_str(&endpoint)),
            None => url.to_string(),
        };
        Ok(Self {
            url: shown_url,
            prefix: Path::parse(prefix).map_err(|error| Error::input(error).at(url))?,
            client: builder.build().map_err(|error| Error::input(error).at(url))?,
            runtime: Some(tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?),
        })
    }

    fn path(&self, key: &str) -> Path {
        self.prefix.parts().chain(Path::from(key).parts()).collect()
    }

    fn run<T>(&self, request: impl Future<Output = object_store::Result<T>>) -> Result<T> {
        use object_store::Error::{NotFound, PermissionDenied, Unauthenticated};
        self.runtime.as_ref().expect("set until dropped").block_on(request).map_err(|error| {
            let message = format!("{}: {error}", self.url);
            match error {
                PermissionDenied { .. } | Unauthenticated { .. } => Error::environment(message)
                    .hint("check AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and the bucket's policy"),
                _ if has_code(&error, "NoSuchBucket") => {
                    Error::input(format!("{}: the bucket does not exist", self.url)).hint("create it first")
                }
                NotFound { .. } => Error::failed(message),
                _ => Error::environment(message).hint("check AWS_ENDPOINT_URL and AWS_REGION, then try again"),
            }
        })
    }
}

/// `object_store` gives S3's error code only as part of the response body that its message quotes.
fn has_code(error: &object_store::Error, code: &str) -> bool {
    error.to_string().contains(code)
}

/// The request got no answer. `object_store` gives the transport's error as one of the causes.
fn is_unanswered(error: &object_store::Error) -> bool {
    let mut cause = std::error::Error::source(error);
    while let Some(error) = cause {
        if error.is::<HttpError>() {
            return true;
        }
        cause = error.source();
    }
    false
}

impl Drop for S3 {
    fn drop(&mut self) {
        // A plain drop blocks, which panics inside another runtime.
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

impl Objects for S3 {
    fn url(&self) -> String {
        self.url.clone()
    }

    fn list(&self, folder: &str, after: &str, most: usize) -> Result<Vec<Listed>> {
        let prefix = format!("{}/", self.path(folder));
        let mut found = Vec::<Listed>::new();
        loop {
            let after = found.last().map_or(after, |last| &last.name);
            let offset = if after.is_empty() { None } else { Some(format!("{prefix}{after}")) };
            let options =
                PaginatedListOptions { offset, max_keys: Some((most - found.len()).min(1000)), ..Default::default() };
            let page = self.run(self.client.list_paginated(Some(&prefix), options))?;
            let is_last = page.page_token.is_none() || page.result.objects.is_empty();
            for object in page.result.objects {
                let name = object.location.filename().unwrap_or_default().into();
                found.push(Listed { name, size: object.size, tag: object.e_tag });
            }
            if is_last || found.len() >= most {
                return Ok(found);
            }
        }
    }

    fn get(&self, key: &str, most: Option<u64>) -> Result<Option<Object>> {
        let options = GetOptions::new().with_range(most.map(|most| 0..most));
        self.run(async {
            let found = match self.client.get_opts(&self.path(key), options).await {
                Err(error @ object_store::Error::NotFound { .. }) if !has_code(&error, "NoSuchBucket") => {
                    return Ok(None);
                }
                // An empty object has no range to give.
                Err(error) if has_code(&error, "InvalidRange") => self.client.get(&self.path(key)).await?,
                found => found?,
            };
            let tag = found.meta.e_tag.clone();
            // S3 calls the version "null" where versioning was never on, or is suspended.
            let is_versioned = found.meta.version.as_ref().is_some_and(|version| version != "null");
            Ok(Some(Object { size: found.meta.size, bytes: found.bytes().await?.into(), tag, is_versioned }))
        })
    }

    fn get_ranges(&self, wanted: &[(String, Range<u64>)]) -> Result<Vec<Vec<u8>>> {
        let get = async |(key, range): &(String, Range<u64>)| {
            if range.is_empty() {
                return Ok(Vec::new());
            }
            self.client.get_range(&self.path(key), range.clone()).await.map(Vec::from)
        };
        self.run(stream::iter(wanted).map(get).buffered(REQUESTS_AT_ONCE).try_collect())
    }

    fn put(&self, key: &str, bytes: bytes::Bytes, condition: Condition) -> Result<bool> {
        let mode = match condition {
            Condition::None => PutMode::Overwrite,
            Condition::Absent => PutMode::Create,
            Condition::Unchanged(e_tag) => PutMode::Update(UpdateVersion { e_tag, version: None }),
        };
        let path = self.path(key);
        let began = Instant::now();
        let mut pause = Duration::from_millis(1);
        self.run(async {
            loop {
                match self.client.put_opts(&path, bytes.clone().into(), mode.clone().into()).await {
                    Err(object_store::Error::AlreadyExists { .. } | object_store::Error::Precondition { .. }) => {
                        return Ok(false);
                    }
                    // The library does not retry a conditional PUT whose connection drops, and MinIO drops it
                    // after a refusal.
                    Err(error) if is_unanswered(&error) && began.elapsed() < PATIENCE => {
                        tokio::time::sleep(pause).await;
                        pause = (pause * 2).min(Duration::from_secs(1));
                    }
                    outcome => return outcome.map(|_| true),
                }
            }
        })
    }
}
