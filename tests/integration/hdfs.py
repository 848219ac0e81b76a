"""A name node and a data node on loopback, inside a driver's own JVM."""

from tests.integration.tools import HDFS, fetch_package


def class_path():
    """The servers must share a class loader with Spark's Hadoop client."""
    return ":".join(str(jar) for jar in fetch_package(HDFS).glob("hadoop-client-minicluster*.jar"))


def starter(folder):
    """A function that starts them where it is called, and returns their URL. It pickles with nothing of this module."""
    jars = class_path()

    def start():
        from recsys_spark.spark.session import current_session, request_properties

        request_properties({"spark.driver.extraClassPath": jars})
        hadoop = current_session()._jvm.org.apache.hadoop
        conf = hadoop.conf.Configuration()
        conf.set("hdfs.minidfs.basedir", str(folder))
        # Otherwise a client sleeps 0.4 s on closing most files, until the one data node has reported.
        conf.set("dfs.namenode.file.close.num-committed-allowed", "1")
        return getattr(hadoop.hdfs, "MiniDFSCluster$Builder")(conf).build().getFileSystem().getUri().toString()

    return start
