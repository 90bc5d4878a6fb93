package store

import (
	"errors"
	"io"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/archive/vfs"
	"github.com/tapedeck/tapedeck/archive/vfs/crashfs"
)

// coldStorage detaches three segments and brings each back another way: the one at 24 from where it
// was detached, the one at 12 from the operator's folder, and the one at 0 from a peer.
type coldStorage struct {
	*rig
	sound   crashfs.Image  // before the detach
	reached batch.Position // all from here on was reported as staged
}

func inFolder(folder string, first batch.Position) string {
	return segmentPath(filepath.Join(recordingsDir, "1", folder), first, segmentSuffix)
}

func newColdStorage(t *testing.T) *coldStorage {
	r := newRig(t, catalog.SyncNone, smallSegment)
	r.fill(10)
	must(t, r.log.Checkpoint())
	c := &coldStorage{rig: r, sound: r.image(), reached: catalog.Unbounded}
	copied := filepath.Join(r.store.dir, inFolder(stagingDir, 12))
	must(t, vfs.MakeDir(r.fs, filepath.Dir(copied)))
	must(t, vfs.ReplaceFile(r.fs, copied, []byte(c.original(12))))
	return c
}

func (c *coldStorage) original(first batch.Position) string {
	return c.sound[name(first, segmentSuffix)]
}

func (c *coldStorage) fork() *coldStorage {
	fork := *c
	fork.rig = new(*c.rig)
	return &fork
}

func (c *coldStorage) restart() error {
	if err := c.open(); err != nil {
		return err
	}
	return c.log.Sweep()
}

func (c *coldStorage) decideDetach() error {
	producers, err := c.log.ProducersAt(36, nil)
	c.apply(catalog.Mutation{Detach: &catalog.Detach{To: c.recording().CursorAt(36), Producers: producers}})
	return err
}

func (c *coldStorage) decideDelete() error {
	c.apply(catalog.Mutation{Detach: &catalog.Detach{To: c.recording().CursorAt(24), Delete: true}})
	return nil
}

func (c *coldStorage) decideAttach() error {
	c.apply(catalog.Mutation{Attach: &catalog.Attach{To: 0, Checked: c.recording().Extent()}})
	return nil
}

func (c *coldStorage) follow() error {
	err := c.reconcile()
	if err == nil {
		err = c.log.Sweep()
	}
	return err
}

func (c *coldStorage) stage() error {
	staging, err := c.log.Staging()
	for err == nil {
		if c.reached = staging.Reached(); c.reached == 0 {
			break
		}
		if err = staging.AddLocal(); errors.Is(err, fault.NotFound) && c.reached == 12 {
			err = staging.Add(0, strings.NewReader(c.original(0)))
		}
	}
	return err
}

// fetch is the first turn of an attach that is then refused.
func (c *coldStorage) fetch() error {
	staging, err := c.log.Staging()
	if err == nil && staging.Reached() > 24 {
		err = staging.Add(24, strings.NewReader(c.original(24)))
	}
	c.reached = staging.Reached()
	return err
}

func (c *coldStorage) unstage() error {
	c.reached = catalog.Unbounded
	return c.log.Unstage()
}

// strandIndex leaves an index file without its segment, as a copy does whose last sync fails.
func (c *coldStorage) strandIndex() error {
	c.edit(func(image crashfs.Image) { delete(image, inFolder(incomingDir, 0)) })
	c.reached = 12
	return nil
}

func (c *coldStorage) verify() {
	if c.check(); len(c.lost) > 0 {
		c.t.Fatalf("lost %v", c.lost)
	}
	image, r := c.image(), c.recording()
	for first := r.DeletedBelow; first < r.Start; first += 12 {
		if image[inFolder(detachedDir, first)] != c.original(first) {
			c.t.Fatalf("the detached segment at %d is not whole", first)
		}
	}
	staging, err := c.log.Staging()
	if must(c.t, err); staging.Reached() > c.reached {
		c.t.Fatalf("staged down to %d, after %d was reported", staging.Reached(), c.reached)
	}
	for _, first := range staging.Staged() {
		file, err := c.log.OpenStaged(first)
		must(c.t, err)
		content, err := io.ReadAll(io.NewSectionReader(file, 0, 1<<62))
		if must(c.t, errors.Join(err, file.Close())); string(content) != c.original(first) {
			c.t.Fatalf("the segment at %d counts as staged, and is not whole", first)
		}
	}
}

func (c *coldStorage) verifyDone() {
	image := c.image()
	if image[inFolder(stagingDir, 12)] != c.original(12) {
		c.t.Fatal("the operator's copy was changed")
	}
	for path := range image {
		if folder := filepath.Base(filepath.Dir(path)); (folder == incomingDir || folder == detachedDir) && !strings.HasSuffix(path, "/") {
			c.t.Fatalf("%s is left", path)
		}
	}
	c.fill(1)
	c.check()
}

func TestDetachAndAttachSurviveEveryInterruption(t *testing.T) {
	type c = *coldStorage
	errand[c]{
		begin: newColdStorage,
		steps: []func(c) error{
			c.decideDetach, c.follow, c.decideDelete, c.follow,
			c.fetch, c.unstage, c.stage, c.strandIndex, c.stage, c.decideAttach, c.follow,
		},
		calls: []crashfs.Op{
			crashfs.Mkdir, crashfs.Write, crashfs.Sync, crashfs.SyncDir, crashfs.Rename, crashfs.Remove,
		},
	}.run(t)
}

// Few power losses both bring the old index file back and keep the new copy's size, so this draws many.
func TestAnOldIndexFileVouchesForNoNewCopy(t *testing.T) {
	c, reached := newColdStorage(t), false
	for _, step := range []func() error{c.decideDetach, c.follow, c.decideDelete, c.follow, c.stage, c.strandIndex} {
		must(t, step())
	}
	c.fs.Before = func(op crashfs.Op, path string) error {
		if op == crashfs.Sync && strings.HasSuffix(path, inFolder(incomingDir, 0)) {
			reached = true
			for range 40 {
				after := c.fork()
				after.mount(c.fs.Crash(crashfs.Some, c.random))
				must(t, after.restart())
				after.verify()
				after.discard()
			}
		}
		return nil
	}
	if must(t, c.stage()); !reached {
		t.Error("no copy was made")
	}
}
