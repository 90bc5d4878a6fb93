//go:build s3

// Package s3 runs clusters of real processes against a real S3 server. "make test-s3" starts one.
package s3

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/tests/internal/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

// store is a new bucket on the server.
type store struct {
	t     *testing.T
	admin *minio.Client
	name  string
	url   string
}

func newStore(t *testing.T, options minio.MakeBucketOptions) store {
	port, onLoopback := strings.CutPrefix(os.Getenv("AWS_ENDPOINT_URL"), "http://127.0.0.1:")
	if !onLoopback {
		t.Fatal("run this with make test-s3")
	}
	admin, err := minio.New("127.0.0.1:"+port, &minio.Options{Creds: credentials.NewEnvAWS(), Region: "us-east-1"})
	harness.Must(t, err)
	name := strings.ToLower(fmt.Sprintf("%.30s-%d", t.Name(), time.Now().UnixNano()))
	harness.Must(t, admin.MakeBucket(t.Context(), name, options))
	return store{t: t, admin: admin, name: name, url: "s3://" + name + "/firm/archive"}
}

// flags have members back up and collect within seconds.
func (s store) flags() []string {
	return []string{"--cold-store", s.url, "--segment-size", "256KiB", "--backup-every", "300ms", "--backup-grace", "3s"}
}

// objectsOf lists the versions of a recording's objects.
func (s store) objectsOf(id client.RecordingID) (found []minio.ObjectInfo) {
	options := minio.ListObjectsOptions{Recursive: true, WithVersions: true}
	for object := range s.admin.ListObjectsIter(context.Background(), s.name, options) {
		harness.Must(s.t, object.Err)
		if strings.Contains(object.Key, fmt.Sprintf("/objects/%d/", id)) {
			found = append(found, object)
		}
	}
	return found
}

func orders(from, to int) string {
	var lines strings.Builder
	for i := from; i < to; i++ {
		fmt.Fprintf(&lines, "order %08d %064x\n", i, uint64(i)*0x9e3779b97f4a7c15)
	}
	return lines.String()
}

func expectOutput(t *testing.T, c *harness.Cluster, want string, args ...string) {
	t.Helper()
	if got := c.MustRun("", args...); got != want {
		t.Fatalf("%q prints %d bytes that begin %.40q, not %d that begin %.40q", args, len(got), got, len(want), want)
	}
}

func segmentsOn(m *harness.Member) int {
	files, _ := filepath.Glob(filepath.Join(m.DataDir, "recordings", "1", "*.seg"))
	return len(files)
}

func TestGatewayOutlastsTheMembers(t *testing.T) {
	t.Parallel()
	const count = 40_000
	s := newStore(t, minio.MakeBucketOptions{})
	c := harness.New(t, harness.Options{Flags: s.flags()})
	c.MustRun(orders(0, count), "record", "orders")
	c.MustRun("", "backup")
	c.MustRun("", "retain", "orders", "--local-size", "512KiB")
	harness.WaitFor(t, "the members to give up their old segments", func() bool {
		return !slices.ContainsFunc(c.Members, func(m *harness.Member) bool { return segmentsOn(m) > 4 })
	})
	expectOutput(t, c, orders(0, count), "replay", "orders")
	expectOutput(t, c, orders(12_345, 12_348), "replay", "orders", "--from", "12345", "--length", "3")
	for _, m := range c.Members {
		if strings.Contains(m.Log(), os.Getenv("AWS_SECRET_ACCESS_KEY")) {
			t.Errorf("the log of %s has the key", m.Name)
		}
	}
	harness.Kill(c.Members...)

	restored := harness.New(t, harness.Options{Members: 1, Flags: s.flags(), Unstarted: true})
	expectOutput(t, restored, orders(0, count), "replay", "orders", "--store", s.url)
	restored.MustRun("", "backup", "verify", "--store", s.url)
	restored.MustRun("", "restore", "--store", s.url, "--data", restored.Members[0].DataDir, "--name", "n1")
	harness.Start(restored.Members...)
	restored.WaitHealthy()
	for _, name := range []string{"n2", "n3"} {
		restored.Join(name)
		restored.WaitStatus(name+" to have a seat", func(status client.Status) bool {
			return status.Health == client.Healthy && len(status.Members) == len(restored.Members)
		})
	}
	restored.MustRun(orders(count, count+10), "record", "orders")
	restored.Leader().Kill()
	expectOutput(t, restored, orders(0, count+10), "replay", "orders")
}

func TestGatewayKeepsWhatIsLockedOrBorrowed(t *testing.T) {
	t.Parallel()
	const borrowed, locked, unneeded = 1, 2, 3
	s := newStore(t, minio.MakeBucketOptions{ObjectLocking: true})
	c := harness.New(t, harness.Options{Members: 1, Flags: s.flags()})
	record := func(channel string) {
		c.MustRun(orders(0, 5000), "record", channel)
		c.MustRun("", "stop", channel)
		c.MustRun("", "backup")
	}
	record("borrowed")
	restored := harness.New(t, harness.Options{Members: 1, Flags: s.flags(), Unstarted: true})
	c.MustRun("", "restore", "--store", s.url, "--data", restored.Members[0].DataDir, "--name", "n1")
	record("locked")
	record("unneeded")

	held := slices.MaxFunc(s.objectsOf(locked), func(a, b minio.ObjectInfo) int { return a.LastModified.Compare(b.LastModified) })
	hold := func(status minio.LegalHoldStatus) {
		options := minio.PutObjectLegalHoldOptions{Status: &status, VersionID: held.VersionID}
		harness.Must(t, s.admin.PutObjectLegalHold(t.Context(), s.name, held.Key, options))
	}
	hold(minio.LegalHoldEnabled)
	for _, id := range []int{borrowed, locked, unneeded} {
		c.MustRun("", "purge", fmt.Sprint(id), "--yes")
	}
	c.WaitStatus("the locked object to be reported", func(status client.Status) bool {
		return status.Backup != nil && status.Backup.LockedObjects == 1
	})
	harness.WaitFor(t, "all else to be collected", func() bool {
		return len(s.objectsOf(unneeded)) == 0 && len(s.objectsOf(locked)) == 1
	})
	hold(minio.LegalHoldDisabled)
	harness.WaitFor(t, "the unlocked object to be collected", func() bool { return len(s.objectsOf(locked)) == 0 })

	harness.Start(restored.Members...)
	expectOutput(t, restored, orders(0, 5000), "replay", "borrowed")
}
