"""Tasks go round the JVM only where they would act as Hadoop's own client does."""

import pytest

from recsys_spark.spark import transport

KEYS = {"fs.s3a.access.key": "id", "fs.s3a.secret.key": "hush", "fs.s3a.endpoint": "http://127.0.0.1:9000"}


def test_s3_is_set_up_as_hadoop_is_and_shows_no_key():
    store = transport._s3("s3a://shop", KEYS | {"fs.s3a.path.style.access": "true", "fs.s3a.acl.default": " "})
    expected = {"access_key": "id", "secret_key": "hush", "endpoint_override": KEYS["fs.s3a.endpoint"]}
    assert dict(store.options) == expected | {"region": "us-east-1"}
    assert "hush" not in repr(store)


@pytest.mark.parametrize(
    "setting",
    [
        {"fs.s3a.encryption.algorithm": "SSE-KMS"},
        {"fs.s3a.server-side-encryption-algorithm": "AES256"},
        {"fs.s3a.acl.default": "BucketOwnerFullControl"},
        {"fs.s3a.assumed.role.arn": "arn:aws:iam::1:role/shop"},
        {"fs.s3a.aws.credentials.provider": "com.example.VaultProvider"},
        {"hadoop.security.credential.provider.path": "jceks://file/keys"},
    ],
)
def test_what_only_hadoop_can_do_on_s3_is_left_to_it(setting):
    assert transport._s3("s3a://shop", KEYS | setting) is None


def test_a_stricter_umask_on_hdfs_is_left_to_hadoop():
    assert transport._hdfs("hdfs://127.0.0.1:8020", {"fs.permissions.umask-mode": "022"})
    assert transport._hdfs("hdfs://127.0.0.1:8020", {"fs.permissions.umask-mode": "077"}) is None
