package cli

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/internal/cold/buckettest"
	"github.com/tapedeck/tapedeck/cluster/internal/offline"
)

func numberedLines(from, to int) string {
	var lines strings.Builder
	for i := from; i < to; i++ {
		fmt.Fprintf(&lines, "order %060d\n", i)
	}
	return lines.String()
}

func TestAStoreAnswersAsItsClusterDoes(t *testing.T) {
	dir := t.TempDir()
	url := "file://" + dir
	c := single(t, "--cold-store", url, "--segment-size", "64KiB")
	var times []string
	for _, step := range [][]string{{"roll", "orders"}, {"roll", "orders"}, {"stop", "orders"}, {"backup"}} {
		c.feed(numberedLines(0, 1500), "record", "orders").expect(0, "")
		times = append(times, time.Now().Format(time.RFC3339Nano))
		c.feed("named\n", "record", "orders", "--producer", fmt.Sprint("p", len(times))).expect(0, "")
		c.ok(step...)
	}

	noCluster := ctl{t, "unix:" + filepath.Join(t.TempDir(), "nobody")}
	for _, args := range []string{
		"replay orders", "replay 2 --format ndjson", "replay 3 --last 5", "replay 1 --from 700 --length 3 --json",
		"replay 1 --format length-prefixed", "replay orders --since 1h --json", "replay 2 --since " + times[1],
		"replay orders --json --since " + times[0] + " --until " + times[3], "replay orders --until 2001-01-01",
		"list", "list --after 1 --limit 2", "list --newest --channel orders",
	} {
		noCluster.prints(c.ok(strings.Fields(args)...), append(strings.Fields(args), "--store", url)...)
	}
	for args, words := range map[string]string{
		"replay trades": "trades", "replay 1 --from 9999": "9999", "list --newest --channel trades": "no recording",
		"list --at 1d": "its oldest is", "list --from-cluster 0123456789abcdef": "no backup of cluster",
	} {
		noCluster.run(append(strings.Fields(args), "--store", url)...).expect(1, words)
	}
	noCluster.run("replay", "orders", "--follow", "--store", url).expect(2, "running cluster")
	noCluster.run("list", "--at", "1h").expect(2, "needs --store")
	noCluster.run("list", "--store", dir).expect(2, "file:///DIR")
	noCluster.run("list", "--store", "file://"+t.TempDir()).expect(1, "no backup")

	points := decode[[]restorePoint](t, c.ok("backup", "list", "--json"))
	// What is committed while a backup is under way is not in it, though its point has a later time.
	written := points[len(points)-1].Time.Format(time.RFC3339Nano)
	noCluster.run("replay", "orders", "--at", written, "--until", written, "--store", url).expect(1, "may lack")
	c.ok("purge", "1", "--yes")
	c.ok("backup")
	noCluster.run("replay", "1", "--store", url).expect(1, "purged")
	listed := strings.Split(noCluster.ok("backup", "list", "--store", url), "\n")
	noCluster.prints("named\n", "replay", "1", "--last", "1", "--store", url, "--at", strings.Fields(listed[len(points)])[1])

	if found := decode[offline.Verified](t, c.ok("backup", "verify", "--json")); found.Messages != 3*1501 {
		t.Errorf("verify finds %+v", found)
	}
	objects, _ := filepath.Glob(filepath.Join(dir, "*", "objects", "2", "*"))
	for _, object := range objects {
		if err := os.Truncate(object, 40); err != nil {
			t.Fatal(err)
		}
	}
	if out := noCluster.run("backup", "verify", "--store", url).expect(1, "damaged"); !strings.Contains(out, "position 1501") {
		t.Error(out)
	}
	noCluster.run("replay", "2", "--store", url).expect(1, "position 1501")
}

func TestRestoreFromS3(t *testing.T) {
	server := buckettest.NewS3(t)
	server.Open(t)
	first, second := single(t, "--cold-store", server.URL), single(t, "--cold-store", server.URL)
	first.feed("a\nb\n", "record", "orders").expect(0, "")
	second.feed("other\n", "record", "orders").expect(0, "")
	first.ok("backup")
	second.ok("backup")
	id := string(decode[client.Status](t, first.ok("status", "--json")).ClusterID)

	data := filepath.Join(t.TempDir(), "data")
	restore := []string{"restore", "--store", server.URL, "--data", data, "--name", "n1"}
	first.run(restore[:5]...).expect(2, "--name")
	first.run(restore...).expect(1, id)
	restore = append(restore, "--from-cluster", id)
	server.ExpireKey()
	refused := first.run(restore...)
	if refused.expect(1, "check the key"); strings.Contains(refused.stderr.String(), buckettest.KeyPrefix) {
		t.Error(refused.stderr.String())
	}
	server.RenewKey(t)
	if out := first.run(restore...).expect(0, "serve --name n1"); !strings.Contains(out, "ends at position 2") {
		t.Error(out)
	}
	first.run(restore...).expect(1, "not empty")

	restored := single(t, "--cold-store", server.URL, "--data", data)
	restored.feed("c\n", "record", "orders").expect(0, "")
	restored.prints("a\nb\nc\n", "replay", "orders")
	first.prints("a\nb\n", "replay", "orders", "--store", server.URL, "--from-cluster", id)
	points := decode[[]restorePoint](t, restored.ok("backup", "list", "--json"))
	if !slices.ContainsFunc(points, func(p restorePoint) bool { return fmt.Sprint(p.RestoredFrom) == "["+id+"]" }) {
		t.Errorf("its points are %+v", points)
	}
}
