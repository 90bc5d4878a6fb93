package aeron

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"github.com/tapedeck/tapedeck/archive/fault"
)

// Options adjusts Open. Warn must be set.
type Options struct {
	IgnoreChecksums bool
	DoubtfulTail    TailChoices
	Warn            func(format string, args ...any)
}

// directory is an Aeron archive, with the choices of how to read it.
type directory struct {
	Options
	files fs.FS
}

// Open returns the VALID recordings of the Aeron archive in dir. It checks the catalog against the
// segment files, and settles where each recording ends.
func Open(dir fs.FS, options Options) ([]*Recording, error) {
	d := &directory{Options: options, files: dir}
	entries, err := d.validEntries()
	if err != nil {
		return nil, err
	}
	var recordings []*Recording
	for i := range entries {
		recordings = append(recordings, newRecording(d, &entries[i]))
	}
	return recordings, nil
}

func (d *directory) validEntries() ([]recording, error) {
	listed, err := readCatalog(d.files)
	if err != nil {
		return nil, err
	}
	bases, err := segmentBases(d.files)
	if err != nil {
		return nil, err
	}
	// Compaction takes a recording's files along with its entry, so files without one show a lost entry.
	for _, id := range slices.Sorted(maps.Keys(bases)) {
		if id > listed.lastID && id < listed.nextID {
			return nil, fault.New(fault.Damaged, "%s is damaged: it ends before the entry of recording %d, which has "+
				"segment files; restore it, or move the files %d-*.rec away to import the rest", catalogFile, id, id)
		}
	}

	// Every doubtful tail is named at once, since one flag may decide them all.
	var undecided []string
	for i := range listed.valid {
		r := &listed.valid[i]
		if err := d.checkDescriptor(r); err != nil {
			return nil, err
		}
		finder := tailFinder{
			dir:             d.files,
			recording:       r,
			newest:          r.newestSegment(bases[r.id]),
			ignoreChecksums: d.IgnoreChecksums,
		}
		found, err := finder.find()
		if err != nil {
			return nil, err
		}
		if refusal := d.settle(r, found); refusal != "" {
			undecided = append(undecided, refusal)
		}
	}
	if len(undecided) > 0 {
		return nil, fault.New(fault.Damaged, "%s", strings.Join(undecided, "\n"))
	}
	return listed.valid, nil
}

// checkDescriptor refuses an entry that fails its checksum, or whose start the files contradict.
func (d *directory) checkDescriptor(r *recording) error {
	// The frames of an extended recording may yet explain a mismatch: see checksums.verdict.
	if r.entry == entryMismatch && !r.extended && !d.IgnoreChecksums {
		return r.entryFailsChecksum()
	}
	if r.entry == entrySound || r.entry == entryRecovered {
		return nil
	}
	// Aeron writes nothing before the start of a recording, and moves the start only by whole segments.
	empty, err := r.isUnwritten(d.files, r.base(r.start), r.start)
	if errors.Is(err, fs.ErrNotExist) {
		return nil // reading the frames reports this, if there should be any
	}
	if err == nil && !empty {
		return damagedCatalog("recording %d starts at position %d, but %s has data before that",
			r.id, r.start, r.segmentName(r.start))
	}
	return err
}

// settle sets a recording's stop position. If the user has yet to decide it, it returns what to tell them.
func (d *directory) settle(r *recording, found tail) (refusal string) {
	if found.doubt == "" {
		r.stop = found.whole
		return ""
	}
	doubt := fmt.Sprintf("Aeron recording %d has a doubtful tail: %s", r.id, found.doubt)
	action := d.DoubtfulTail.of(r.id)
	switch {
	case action == dropTail:
		r.stop = found.sure
		d.Warn("%s; all from position %d on is dropped", doubt, r.stop)
		return ""
	case found.broken:
		return fmt.Sprintf("%s; it is not whole and cannot be kept, so restore the files, or add "+
			"--doubtful-tail %d=drop to end the recording at position %d", doubt, r.id, found.sure)
	case action == keepTail:
		r.stop = found.whole
		d.Warn("%s; it is kept, up to position %d", doubt, r.stop)
		return ""
	default:
		return fmt.Sprintf("%s; add --doubtful-tail keep to import it as it is, or --doubtful-tail drop "+
			"to end the recording at position %d", doubt, found.sure)
	}
}

// segmentBases lists the base positions of the segment files, by Aeron id.
func segmentBases(dir fs.FS) (map[int64][]int64, error) {
	entries, err := fs.ReadDir(dir, ".")
	if err != nil {
		return nil, err
	}
	bases := map[int64][]int64{}
	for _, entry := range entries {
		var id, base int64
		_, err := fmt.Sscanf(entry.Name(), "%d-%d.rec", &id, &base)
		isSegment := err == nil && entry.Name() == fmt.Sprintf("%d-%d.rec", id, base)
		if isSegment {
			bases[id] = append(bases[id], base)
		}
	}
	return bases, nil
}

// newestSegment picks the highest of the bases that can be the recording's.
func (r *recording) newestSegment(bases []int64) int64 {
	newest := int64(noSegment)
	for _, base := range bases {
		inRange := base >= r.base(r.start) && base <= maxPosition
		if inRange && r.base(base) == base {
			newest = max(newest, base)
		}
	}
	return newest
}
