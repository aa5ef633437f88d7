"""The part of HADOOP_CONF_DIR that reaches a task."""

import json

from guagua_py import Settings
from guagua_py.codec import from_json, to_json
from guagua_py.keys import FRAMEWORK_KEYS
from guagua_py.launch.spark.shipped_files import shipped_files_for
from guagua_py.storage.hadoop_conf import read_site, web_addresses, write_site
from tests.support.clusters import spark_sandbox

ADDRESS = "dfs.namenode.http-address"


def test_a_task_finds_the_name_node_but_none_of_the_sites_passwords(tmp_path, monkeypatch):
    write_site(tmp_path / "core-site.xml", {"fs.defaultFS": "hdfs://${host}", "a.password": "x"})
    write_site(tmp_path / "real.xml", {"host": "${env.NAME_NODE:-other}"})
    (tmp_path / "hdfs-site.xml").write_text(
        '<configuration xmlns:xi="http://www.w3.org/2001/XInclude">'
        '<xi:include href="real.xml"><xi:fallback>'
        "<property><name>host</name><value>unused</value></property></xi:fallback></xi:include>"
        '<xi:include href="absent.xml"><xi:fallback>'
        f"<property><name>{ADDRESS}</name><value>${{host}}:1234</value></property>"
        "</xi:fallback></xi:include></configuration>"
    )
    monkeypatch.setenv("HADOOP_CONF_DIR", str(tmp_path))
    monkeypatch.setenv("NAME_NODE", "localhost")
    with shipped_files_for(Settings(FRAMEWORK_KEYS, [])) as shipped:
        monkeypatch.delenv("HADOOP_CONF_DIR")
        with shipped.unpacked() as (_, folder):
            assert web_addresses("hdfs", "", None) == ["http://localhost:1234"]
            assert "a.password" not in read_site()
    assert read_site() == {} and not folder.exists()


def test_a_remote_driver_reads_the_tasks_that_the_submitter_wrote():
    spark_sandbox()
    from guagua_py.launch.spark.driver import RoleTasks

    with shipped_files_for(Settings(FRAMEWORK_KEYS, [])) as shipped:
        tasks = RoleTasks({"module": "example"}, {"worker-1": ["node"]}, 20.0, shipped)
    assert from_json(RoleTasks, json.loads(json.dumps(to_json(RoleTasks, tasks)))) == tasks
