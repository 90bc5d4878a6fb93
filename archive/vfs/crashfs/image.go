package crashfs

import (
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
)

// Loss is what a crash does to whatever was not synced.
type Loss string

// The kinds of crash.
const (
	Nothing    Loss = "nothing"    // the process is killed
	Everything Loss = "everything" // only what was synced is left
	Holes      Loss = "holes"      // names and sizes are left, and new data has zeros in it
	Scattered  Loss = "scattered"  // names and sizes are left, and each new block has its own fate
	Some       Loss = "some"       // each name and each file has its own fate
)

// Image maps relative paths to content. A directory's path ends in a slash.
type Image map[string]string

// Crash returns what a crash at this moment could leave. The filesystem itself goes on.
func (f *FS) Crash(loss Loss, random *rand.Rand) Image {
	f.mu.Lock()
	defer f.mu.Unlock()
	image := Image{}
	image.add("", f.top.crashed(loss, random, &fates{}))
	return image
}

// fates says whether the crash undoes the unsynced moves between directories. Both names of a file
// share that fate, since a journalling filesystem never leaves a renamed file with neither.
type fates struct{ decided, undone bool }

// undoes decides whether a name goes back from what it is to what it was when last synced.
func (f *fates) undoes(is, was *node, random *rand.Rand) bool {
	if (is == nil || !is.moved) && (was == nil || !was.moved) {
		return random.IntN(2) == 0
	}
	if !f.decided {
		f.decided, f.undone = true, random.IntN(2) == 0
	}
	return f.undone
}

// crashed returns a copy of the node as a crash could leave it, with all that is left synced.
func (n *node) crashed(loss Loss, random *rand.Rand, moves *fates) *node {
	if !n.isDir() {
		left := n.after(loss, random)
		return &node{data: left, syncedData: left, shared: len(left), id: n.id, realPath: n.realPath}
	}
	names := maps.Clone(n.entries)
	maps.Copy(names, n.syncedEntries)
	dir := newDirectory()
	for _, name := range slices.Sorted(maps.Keys(names)) {
		entry := n.entries[name]
		if loss == Everything || loss == Some && moves.undoes(entry, n.syncedEntries[name], random) {
			entry = n.syncedEntries[name]
		}
		if entry != nil {
			dir.entries[name] = entry.crashed(loss, random, moves)
		}
	}
	dir.sync()
	return dir
}

func (image Image) add(prefix string, dir *node) {
	for name, n := range dir.entries {
		if n.isDir() {
			image[prefix+name+"/"] = ""
			image.add(prefix+name+"/", n)
		} else {
			image[prefix+name] = string(n.data)
		}
	}
}

func (n *node) after(loss Loss, random *rand.Rand) []byte {
	same := n.shared
	for same < min(len(n.data), len(n.syncedData)) && n.data[same] == n.syncedData[same] {
		same++
	}
	if loss == Some {
		loss = []Loss{Nothing, Everything, Holes, Scattered, Some}[random.IntN(5)]
	}
	switch {
	case loss == Everything:
		return slices.Clip(n.syncedData)
	case loss == Nothing || same == len(n.data):
		return slices.Clip(n.data)
	}
	from := same + random.IntN(len(n.data)-same)
	if loss == Some { // a torn tail
		return append(slices.Clone(n.data[:from]), n.syncedData[min(from, len(n.syncedData)):]...)
	}
	holed := slices.Clone(n.data)
	const block = 32 // as small against the tests' batches as a page is against real ones
	drop := func(at int) {
		hole := holed[at:min(at+block, len(holed))]
		clear(hole)
		copy(hole, n.syncedData[min(at, len(n.syncedData)):])
	}
	drop(from)
	for at := same; loss == Scattered && at < len(holed); at += block {
		if random.IntN(4) == 0 {
			drop(at)
		}
	}
	return holed
}

// Write creates the image's files in an empty directory.
func (image Image) Write(dir string) error {
	for _, name := range slices.Sorted(maps.Keys(image)) {
		var err error
		if path := filepath.Join(dir, name); name[len(name)-1] == '/' {
			err = os.Mkdir(path, 0o750)
		} else {
			err = os.WriteFile(path, []byte(image[name]), 0o640)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
