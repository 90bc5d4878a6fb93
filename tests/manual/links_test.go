package manual

import (
	"os/exec"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
)

var (
	link        = regexp.MustCompile(`\]\(([^)]*)\)`)
	heading     = regexp.MustCompile(`(?m)^#+ (.*)$`)
	notInAnchor = regexp.MustCompile(`[^\pL\pN _-]`)
)

// links returns the targets of a page's links and images, apart from those on the web.
func (p page) links() []string {
	var targets []string
	for _, match := range link.FindAllStringSubmatch(p.prose(), -1) {
		if !strings.Contains(match[1], "://") {
			targets = append(targets, match[1])
		}
	}
	return targets
}

// anchors returns the names by which a link reaches the page's headings, as GitHub makes them.
func (p page) anchors() []string {
	var anchors []string
	earlier := map[string]int{}
	for _, match := range heading.FindAllStringSubmatch(p.prose(), -1) {
		words := notInAnchor.ReplaceAllString(strings.ToLower(match[1]), "")
		anchor := strings.ReplaceAll(words, " ", "-")
		repeats := earlier[anchor]
		earlier[anchor]++
		if repeats > 0 {
			anchor += "-" + strconv.Itoa(repeats)
		}
		anchors = append(anchors, anchor)
	}
	return anchors
}

// deadLinks lists the links that lead to none of the files, to none of their folders, or to no heading of a page.
func deadLinks(pages []page, files []string) []string {
	exists := map[string]bool{}
	for _, file := range files {
		for name := file; name != "."; name = path.Dir(name) {
			exists[name] = true
		}
	}
	anchors := map[string][]string{}
	for _, p := range pages {
		anchors[p.path] = p.anchors()
	}

	var dead []string
	for _, p := range pages {
		for _, target := range p.links() {
			relative, anchor, hasAnchor := strings.Cut(target, "#")
			file := p.path
			if relative != "" {
				file = path.Join(path.Dir(p.path), relative)
			}
			headingIsMissing := hasAnchor && !slices.Contains(anchors[file], anchor)
			if !exists[file] || headingIsMissing {
				dead = append(dead, p.path+": "+target)
			}
		}
	}
	return dead
}

// releaseFiles asks the Makefile what a release archive holds beside the binary.
func releaseFiles(t *testing.T) []string {
	t.Helper()
	if _, err := exec.LookPath("make"); err != nil {
		t.Skip("make is not installed")
	}
	if err := exec.Command("git", "-C", root, "ls-files", "--error-unmatch", "Makefile").Run(); err != nil {
		t.Skipf("a release is made from a git checkout, and this is none: %v", err)
	}
	listed, err := exec.Command("make", "--silent", "--no-print-directory", "-C", root, "release-files").Output()
	if err != nil {
		t.Fatal(err)
	}
	return strings.Fields(string(listed))
}

// The archive has no source code, so a page names a Go file by its path and does not link to it.
func TestTheReleaseArchiveHasNoDeadLink(t *testing.T) {
	pages := readPages(t)
	files := releaseFiles(t)
	for _, p := range pages {
		if !slices.Contains(files, p.path) {
			t.Errorf("the archive lacks %s; is it added to git?", p.path)
		}
	}
	for _, dead := range deadLinks(pages, files) {
		t.Errorf("dead in the archive: %s", dead)
	}
}

func TestTheREADMELinksToEveryPage(t *testing.T) {
	pages := readPages(t)
	linked := pages[0].links()
	for _, p := range pages[1:] {
		if !slices.Contains(linked, p.path) {
			t.Errorf("the README has no link to %s", p.path)
		}
	}
}

func TestDeadLinksAreFound(t *testing.T) {
	pages := []page{
		{path: "docs/a.md", text: "# One `word`, twice\n\n# One `word`, twice\n\n```sh\n# comment\n[x](no.md)\n```\n"},
		{path: "docs/use/b.md", text: `# B
[page](../a.md) [heading](../a.md#one-word-twice) [repeat](../a.md#one-word-twice-1) [own](#b) [folder](../../deploy)
[web](https://example.com/none) [source](../../main.go) [comment](../a.md#comment) [own](#c) ![image](b.png)`},
	}
	got := deadLinks(pages, []string{"docs/a.md", "docs/use/b.md", "deploy/n1.toml"})
	want := []string{
		"docs/use/b.md: ../../main.go",
		"docs/use/b.md: ../a.md#comment",
		"docs/use/b.md: #c",
		"docs/use/b.md: b.png",
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
