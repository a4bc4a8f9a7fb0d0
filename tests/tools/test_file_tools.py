from support.model import call, sh, write


def read(path, **more):
    return call("read_file", path=path, **more)


def search(pattern=None, **more):
    return call("search", pattern=pattern, **more)


def edit(path, old, new, **more):
    return call("edit_file", path=path, old=old, new=new, **more)


def test_reading_numbers_the_lines_and_pages_a_long_file(use, repo):
    repo.commit({"long": "".join(f"line {n}\n" for n in range(1, 1501)), "wide": ("x" * 5000 + "\n") * 100})

    short, first, last, wide = use(read("greeting.txt"), read("long"), read("long", offset=1499), read("wide"))

    assert short == "1\thello"
    assert first.endswith("1000\tline 1000\n[Lines 1-1000 of 1500. Continue with offset=1001.]")
    assert last == "1499\tline 1499\n1500\tline 1500"
    assert wide.endswith("x [line cut]\n[Lines 1-19 of 100. Continue with offset=20.]")


def test_reading_says_what_it_cannot_show(use, repo):
    repo.commit({"empty": "", "image": b"\x89PNG\0\0", "folder/latin": b"caf\xe9\n"})

    results = use(*map(read, ("empty", "image", "folder/latin", "folder", "gone")), read("greeting.txt", offset=5))

    assert [result.partition(". ")[0] for result in results] == [
        "empty is empty.",
        "image is a binary file of 6 bytes.",
        "1\tcaf\ufffd",
        "Cannot read folder: it is a directory",
        "There is no file gone",
        "greeting.txt has only 1 line.",
    ]


def test_edits_apply_in_order_and_a_refused_one_changes_nothing(use, mutirao, repo):
    repo.commit({"windows.txt": b"\xef\xbb\xbfone\r\ntwo\r\ntwo\r\n"})

    results = use(
        edit("windows.txt", "two", "2"),
        edit("windows.txt", "onne", "1"),
        edit("windows.txt", "one\ntwo", "1\nmore\ntwo"),
        edit("windows.txt", "two", "2", replace_all=True),
        write("/usr/file", "text"),
    )

    assert results[0].startswith("windows.txt was not changed. `old` occurs 2 times, at lines 2, 3.")
    assert "nearest region is:\n1\tone\n" in results[1]
    assert results[2:4] == ["Edited windows.txt at line 1.", "Edited windows.txt in 2 places, the first at line 3."]
    assert results[4].startswith("Cannot write /usr/file: Read-only file system.")
    repo.git("switch", mutirao.task()["branch"])
    assert (repo.path / "windows.txt").read_bytes() == b"\xef\xbb\xbf1\r\nmore\r\n2\r\n2\r\n"


def test_a_search_finds_lines_in_tracked_and_new_files_but_not_ignored_ones(use, repo):
    repo.commit({".gitignore": "build/\n", "src/ação.py": "one\nneedle = 1\n", "data.bin": b"\0needle"})

    results = use(
        sh("mkdir build; echo needle > build/out; echo '-Needle' > new.txt"),
        search("(?i)needle"),
        search(r"needle\s=", context=1),
        search("-Needle", path="/workspace/new.txt"),
        search("nowhere", path="src/"),
        search("("),
        search("x", path="/etc"),
    )

    assert results[1:5] == [
        "new.txt:1:-Needle\nsrc/ação.py:2:needle = 1",
        "src/ação.py-1-one\nsrc/ação.py:2:needle = 1",
        "new.txt:1:-Needle",
        "No matches in 1 file.",
    ]
    assert results[5].startswith("The search failed:") and "parenthesis" in results[5]
    assert "outside repository" in results[6]


def test_a_search_without_a_pattern_lists_the_files_that_exist(use, repo):
    repo.commit(dict.fromkeys(("a.py", "gone.py", "app/[id]/b.js", "app/c.ts", "app/d/e.js"), "text\n"))

    results = use(
        sh("rm gone.py; touch new.py"),
        search(glob="*.py"),
        search(glob="*.{js,ts}"),
        search(glob="app/*.ts"),
        search(glob="./app/*.ts", path="/workspace"),
        search(glob="*.js", path="app/[id]"),
        search("text", glob="*.py", path="a.py"),
        search(glob="*.rb"),
    )

    assert results[1:] == [
        "a.py\nnew.py",
        "app/[id]/b.js\napp/c.ts\napp/d/e.js",
        "app/c.ts",
        "app/c.ts",
        "app/[id]/b.js",
        "a.py:1:text",
        "No files have that path or name, other than any that git ignores.",
    ]


def test_a_search_bounds_its_answer(use, repo):
    repo.commit({"many": "match\n" * 6000, "wide": "found" + "x" * 100_000})

    many, wide = use(search("match"), search("found"))

    assert many.endswith("many:200:match\n[4,800 or more lines. Narrow the pattern, path or glob.]")
    assert len(wide) == 300


def test_a_search_in_an_empty_repository_says_that_it_is_empty(use, repo):
    repo.git("rm", "-r", ".")
    repo.commit({})

    assert use(search("x"), search(), search(glob="*.py")) == ["The repository is empty: it has no files yet."] * 3
