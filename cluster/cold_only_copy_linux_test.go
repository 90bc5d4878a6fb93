package cluster

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/client/resume"
	"github.com/tapedeck/tapedeck/cluster/internal/cold/buckettest"
)

func TestAllThatReadsMessagesReadsTheColdPart(t *testing.T) {
	r := newTiered(t, 1, func(c *Config) { c.LocalAge = time.Millisecond })
	r.add(3)
	state := bytes.Join(r.sent, []byte("\n"))
	must(r.client.SaveSnapshot(r.ctx, r.id, "engine", client.Cursor{}, bytes.NewReader(state)))
	r.awaitAllCold()
	address := r.nodes[0].config.Listen

	request := must(http.NewRequestWithContext(r.ctx, http.MethodGet, "http://"+address+"/v1/recordings/orders/messages", nil))
	response, err := http.DefaultClient.Do(request)
	r.ok(err)
	defer response.Body.Close()
	equal(r.rig, "whether HTTP has all", string(must(io.ReadAll(response.Body))) == string(state)+"\n", true)

	snapshot := must(r.client.LoadSnapshot(r.ctx, r.id, "engine"))
	defer snapshot.Close()
	equal(r.rig, "whether the snapshot is whole", bytes.Equal(must(io.ReadAll(snapshot)), state), true)

	stored := resume.NewReader(r.client, r.id, "gateway", 70)
	defer stored.Close()
	equal(r.rig, "what a producer compares with", string(must(stored.Next(r.ctx)).Data), string(r.sent[70]))

	copied := &tiered{rig: newRig(t, 1), sent: r.sent}
	must(copied.client.Replicate(r.ctx, client.ReplicateOptions{Source: []string{address}, Channel: "orders"}))
	copied.expect(client.ReplayOptions{}, 0)
}

func TestASeekByTimeIntoAMissingObjectIsAnErrorWithItsPosition(t *testing.T) {
	r := newTiered(t, 1, func(c *Config) { c.BackupEvery = time.Hour })
	r.add(3)
	row := r.awaitUploaded().Objects.At(r.id, 0)
	r.awaitAllCold()
	r.ok(r.bucket.Delete(r.ctx, row.Object.Key()))
	_, err := r.read(client.ReplayOptions{Since: row.Object.Newest.Std()})
	if damage, _ := errors.AsType[*client.Error](err); !errors.Is(err, client.ErrDamaged) || *damage.Position != 0 {
		t.Errorf("the replay gave %v", err)
	}
}

func TestThePolicyToContinueGivesUpNothingThatIsUploaded(t *testing.T) {
	r := newTiered(t, 1, func(c *Config) { c.OnPossibleLoss = ContinueOnLoss })
	r.add(3)
	r.awaitUploaded()
	n := r.nodes[0]
	n.kill()
	for _, path := range r.files(n) {
		r.ok(os.Remove(path))
	}
	r.bucket.SetFault(func(op buckettest.Op, key string) error {
		if op == buckettest.Get && strings.Contains(key, "/objects/") {
			time.Sleep(300 * time.Millisecond) // so that the takeover does not find the messages back by luck
		}
		return nil
	})
	r.start(n)
	r.described(func(d client.Recording) bool { return d.State == client.RecordingActive })
	r.expect(client.ReplayOptions{}, 0)
}

func TestTheNewestPointIsThatOfAClusterWhichHasGoneBackToAnOlderCopy(t *testing.T) {
	t.Parallel()
	b := newBackupRig(t, 1)
	orders := b.begin("orders")
	b.send(orders, 1)
	older := filepath.Join(t.TempDir(), "data")
	b.restart(b.nodes[0], func(c *Config) { b.ok(os.CopyFS(older, os.DirFS(c.DataDir))) })
	b.awaitHealthy()
	for range 15 {
		b.send(orders, 1)
		b.backUp()
	}

	b.restart(b.nodes[0], func(c *Config) { c.DataDir, c.RunDir = older, filepath.Join(t.TempDir(), "run") })
	b.await("the recording to go on", func() bool {
		_, _ = b.client.AcceptLoss(b.ctx) // its state shows whether that has worked
		recording, err := b.client.Describe(b.ctx, orders)
		return err == nil && recording.State == client.RecordingActive
	})
	b.sent[orders] = b.sent[orders][:1]
	b.send(orders, 2)
	b.backUp()
	b.expectStored(orders, b.sent[orders])
	b.nodes[0].kill() // before its directories go
}
