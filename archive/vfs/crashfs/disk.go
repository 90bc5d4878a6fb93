package crashfs

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
)

const (
	diskSize   = 1 << 40
	diskInodes = 1 << 26
)

// Disk is one machine's filesystem, in memory. Paths on it are absolute.
//
// The content of a file that was opened with OpenReal is in a real file instead. All of that counts
// as synced and takes no room, as if bbolt's commits were atomic and their blocks set aside.
type Disk struct {
	realDir                 string
	noInodes, noDescriptors shortage

	mu     sync.Mutex
	top    *node
	boots  int
	lastID uint64
	free   int64
	locks  map[*node]bool
}

// NewDisk returns an empty disk. It keeps real files in realDir, which the caller removes.
func NewDisk(realDir string) *Disk {
	return &Disk{realDir: realDir, top: newDirectory(), free: diskSize, locks: map[*node]bool{}}
}

// LosePower does to the disk what a power loss could, and changes its boot id. Every Process on it
// must have been killed, and must have closed its files.
func (d *Disk) LosePower(loss Loss, random *rand.Rand) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.top = d.top.crashed(loss, random, &fates{})
	d.boots++
}

// Fill has another program take all but so many bytes, and all that is freed, until Unfill.
func (d *Disk) Fill(left int64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.free = left
}

// Unfill ends Fill.
func (d *Disk) Unfill() { d.Fill(diskSize) }

// Files lists the files below a directory, in order.
func (d *Disk) Files(dir string) []string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return listBelow(d.find(dir), dir)
}

func listBelow(n *node, path string) (paths []string) {
	if n == nil {
		return nil
	}
	if !n.isDir() {
		return []string{path}
	}
	for _, name := range slices.Sorted(maps.Keys(n.entries)) {
		paths = append(paths, listBelow(n.entries[name], path+"/"+name)...)
	}
	return paths
}

// ErrBlank means that a file has no byte in use to damage.
var ErrBlank = errors.New("the file holds nothing but zeros")

// FlipBit inverts one bit of a file, on the disk and in the cache, and returns its offset. It aims
// at bytes in use, which are seldom zero. bbolt must not have the file open.
func (d *Disk) FlipBit(path string, random *rand.Rand) (offset int, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	n := d.find(path)
	if n == nil {
		return 0, pathError("damage", path, syscall.ENOENT)
	}
	data, err := n.content()
	if err != nil {
		return 0, err
	}
	if !slices.ContainsFunc(data, func(b byte) bool { return b != 0 }) {
		return 0, ErrBlank
	}
	offset = random.IntN(len(data))
	for data[offset] == 0 {
		offset = random.IntN(len(data))
	}
	bit := byte(1) << random.IntN(8)
	data[offset] ^= bit
	if n.realPath != "" {
		return offset, os.WriteFile(n.realPath, data, 0o600)
	}
	n.data, n.syncedData, n.shared = data, slices.Clone(n.syncedData), 0
	if offset < len(n.syncedData) {
		n.syncedData[offset] ^= bit
	}
	return offset, nil
}

// content returns a copy of a file's bytes.
func (n *node) content() ([]byte, error) {
	if n.realPath != "" {
		return os.ReadFile(n.realPath)
	}
	return slices.Clone(n.data), nil
}

// Backup is a copy of a directory. It maps a name to a file's content or to a directory's Backup.
type Backup struct {
	dirs  map[string]*Backup
	files map[string][]byte
}

// Backup copies a directory. bbolt must not be in the middle of a write there.
func (d *Disk) Backup(dir string) (*Backup, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	n := d.find(dir)
	if n == nil {
		return nil, pathError("back up", dir, syscall.ENOENT)
	}
	return n.backup()
}

func (n *node) backup() (b *Backup, err error) {
	b = &Backup{map[string]*Backup{}, map[string][]byte{}}
	for name, entry := range n.entries {
		if entry.isDir() {
			b.dirs[name], err = entry.backup()
		} else {
			b.files[name], err = entry.content()
		}
		if err != nil {
			return nil, err
		}
	}
	return b, nil
}

// Restore puts a backup's files, new and synced, in place of a directory whose parent exists. An
// empty Backup wipes it.
func (d *Disk) Restore(dir string, b *Backup) {
	d.mu.Lock()
	defer d.mu.Unlock()
	parent, name := d.find(filepath.Dir(dir)), filepath.Base(dir)
	parent.entries[name] = d.restored(b)
	parent.sync()
}

func (d *Disk) restored(b *Backup) *node {
	dir := newDirectory()
	for name, below := range b.dirs {
		dir.entries[name] = d.restored(below)
	}
	for name, content := range b.files {
		file := d.newFile()
		file.data = slices.Clip(content)
		file.sync()
		dir.entries[name] = file
	}
	dir.sync()
	return dir
}

// newFile needs mu.
func (d *Disk) newFile() *node {
	d.lastID++
	return &node{id: d.lastID}
}

// makeReal moves a file's content to a real file, unless it is there already. It needs mu.
func (d *Disk) makeReal(n *node) error {
	if n.realPath != "" {
		return nil
	}
	path := filepath.Join(d.realDir, fmt.Sprint(n.id))
	if err := os.WriteFile(path, n.data, 0o600); err != nil {
		return err
	}
	n.realPath, n.data, n.syncedData, n.shared = path, nil, nil, 0
	return nil
}

// find returns nil if there is no such node. It needs mu.
func (d *Disk) find(path string) *node {
	n := d.top
	for name := range strings.SplitSeq(path, "/") {
		if name != "" && n != nil {
			n = n.entries[name]
		}
	}
	return n
}

func pathError(op Op, path string, err error) error {
	if err == nil {
		return nil
	}
	return &fs.PathError{Op: string(op), Path: path, Err: err}
}
