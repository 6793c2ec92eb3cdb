"""A page that would pass gRPC's 4 MiB is cut, with nothing lost or doubled."""

import pytest
from grpc import StatusCode

from tests.support.api import failure

LONG = "x" * 30_000


def paged(ids, seen):
    """Batch's paging: sorted by id, with a link that resumes after the page's last id."""
    rest = [each for each in sorted(ids) if each > seen.query.get("$skiptoken", "")]
    page = rest[: int(seen.query.get("maxresults", 400))]
    link = {"odata.nextLink": f"https://x.example/?$skiptoken={page[-1]}"} if page != rest else {}
    return {"value": [{"id": each, "commandLine": LONG} for each in page], **link}


@pytest.mark.parametrize(
    "meanwhile", ["nothing", "last sent is deleted", "earlier ids arrive", "pages shrink"]
)
async def test_a_cut_page_resumes_after_the_last_id_sent(stub, stub_api, meanwhile):
    original = [f"t{number:03}" for number in range(450)]
    ids = set(original)
    stub.answer = lambda seen: paged(ids, seen)
    response = await stub_api.ListTasks(job_id="j")
    got = [task.id for task in response.tasks]
    assert 3.9 * 2**20 < response.ByteSize() <= 4 * 2**20
    if meanwhile == "last sent is deleted":
        ids -= {got[0], got[-1]}
    elif meanwhile == "earlier ids arrive":
        ids |= {f"a{number}" for number in range(300)}
    while response.next_page_token:
        size = 50 if meanwhile == "pages shrink" else 0
        response = await stub_api.ListTasks(job_id="j", page_token=response.next_page_token, page_size=size)
        got += [task.id for task in response.tasks]
    assert [each for each in got if each in original] == original
    assert len(got) == len(set(got))


async def test_a_cut_page_needs_no_order(stub, stub_api):
    ids = ["m", "z", "b_", "ba", "a"]
    stub.answer = lambda _: {"value": [{"id": each, "commandLine": "x" * 1_300_000} for each in ids]}
    first = await stub_api.ListTasks(job_id="j")
    ids.remove("b_")
    rest = await stub_api.ListTasks(job_id="j", page_token=first.next_page_token)
    assert [task.id for task in (*first.tasks, *rest.tasks)] == ["m", "z", "b_", "ba", "a"]


def twins(*days, dated=True):
    """Jobs of one id, from a schedule that was created on each of these days. Three fill a response."""
    return [
        {"id": "s:job-1", "priority": day, "displayName": "x" * 1_300_000}
        | ({"creationTime": f"2026-01-0{day}T00:00:00Z"} if dated else {})
        for day in days
    ]


@pytest.mark.parametrize("later", [[5, 4, 3, 2, 1], [4, 3, 2, 1], [1, 3, 5, 2, 4], [6, 5, 4, 3, 2, 1]])
async def test_a_cut_page_tells_apart_the_jobs_of_one_id(stub, stub_api, later):
    stub.answer_in_turn({"value": twins(5, 4, 3, 2, 1)}, {"value": twins(*later)})
    first = await stub_api.ListJobs()
    rest = await stub_api.ListJobs(page_token=first.next_page_token)
    assert sorted(job.priority for job in (*first.jobs, *rest.jobs)) == sorted({5, *later})


@pytest.mark.parametrize("later", [[4, 3, 2, 1], [1, 3, 5, 2, 4], [6, 5, 4, 3, 2, 1]])
@pytest.mark.parametrize(
    ("method", "fields"), [("ListJobs", {}), ("ListJobsFromSchedule", {"job_schedule_id": "s"})]
)
async def test_they_are_told_apart_under_a_mask_without_creation_time(stub, stub_api, method, fields, later):
    days = iter([[5, 4, 3, 2, 1], later])
    stub.answer = lambda seen: {"value": twins(*next(days), dated="creationTime" in seen.query["$select"])}
    list_jobs, mask = getattr(stub_api, method), {"paths": ["priority", "display_name"]}
    first = await list_jobs(read_mask=mask, **fields)
    rest = await list_jobs(read_mask=mask, page_token=first.next_page_token, **fields)
    jobs = [*first.jobs, *rest.jobs]
    assert sorted(job.priority for job in jobs) == sorted({5, *later})
    assert not any(job.HasField("creation_time") for job in jobs)


async def test_jobs_of_one_id_are_counted_if_batch_leaves_out_their_creation_time(stub, stub_api):
    stub.answer = {"value": twins(7, 6, 5, 4, 3, 2, 1, dated=False)}
    token, pages = "", []
    for _ in range(3):
        page = await stub_api.ListJobs(read_mask={"paths": ["priority", "display_name"]}, page_token=token)
        token = page.next_page_token
        pages.append([job.priority for job in page.jobs])
    assert (pages, token) == ([[7, 6, 5], [4, 3, 2], [1]], "")


async def test_a_stored_token_that_marks_jobs_by_id_alone_resumes_a_cut_page(stub, stub_api):
    stub.answer = {"value": twins(5, 4, 3, 2, 1)}
    rest = await stub_api.ListJobs(page_token="lgHECOGvFcE1R1INoJPEBmF-fYxWNMQGYX59jFY0xAZhfn2MVjQAxAA")
    assert [job.priority for job in rest.jobs] == [2, 1]


async def test_a_stored_token_of_a_masked_list_of_jobs_still_opens(stub, stub_api):
    stub.answer = {"value": twins(5, 4, 3, 2, 1)}
    rest = await stub_api.ListJobs(
        read_mask={"paths": ["priority", "display_name"]},
        page_token="lgHECGqSNV6OaUlboJPEBmF-fYxWNMQGYX59jFY0xAZhfn2MVjQAxAA",
    )
    assert [job.priority for job in rest.jobs] == [2, 1]


async def test_a_malformed_item_is_named_by_its_place_in_the_whole_page(stub, stub_api):
    stub.answer = {"value": [*({"id": f"t{number}"} for number in range(777)), {"creationTime": "soon"}]}
    assert "value[777].creationTime" in (await failure(stub_api.ListTasks(job_id="j"))).message


async def test_an_empty_page_with_a_link_does_not_end_the_list(stub, stub_api):
    stub.answer = {"value": [], "odata.nextLink": "https://x.example/?$skiptoken=more"}
    assert (await stub_api.ListPools()).next_page_token


@pytest.mark.parametrize("ring", [1, 2, 7])
async def test_links_that_go_round_in_a_ring_are_an_error(stub, stub_api, ring):
    stub.answer = lambda _: {"odata.nextLink": f"https://x.example/?$skiptoken={len(stub.requests) % ring}"}

    async def walk(token=""):
        for _ in range(3 * ring):
            token = (await stub_api.ListPools(page_token=token)).next_page_token

    assert (await failure(walk())).code == StatusCode.INTERNAL


async def test_one_item_over_the_limit_is_a_clear_error(stub, stub_api):
    stub.answer = {"value": [{"id": "t", "commandLine": "x" * 5 * 2**20}]}
    assert (await failure(stub_api.ListTasks(job_id="j"))).reason == "ITEM_TOO_LARGE"


async def test_a_stored_page_token_of_format_1_still_opens(stub, stub_api):
    await stub_api.ListTasks(
        job_id="j", filter="state eq 'active'", page_token="lAHECE80CsNnOplJqVdBVFYyOmFeYpA"
    )
    assert stub.requests[0].query["$skiptoken"] == "WATV2:a^b"
