package ledger

import (
	"bytes"
	"errors"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/vfs"
)

// The file of rests begins with restingHeader. Each entry after that is a recording's id and the
// fields of its Rest, each a little-endian uint64, and a CRC-32C of those. A later entry replaces an
// earlier one, and the shape 0 ends a rest.
const (
	restingName   = "resting"
	restingHeader = "TDRS\x01"
	restSize      = 6*8 + crc32.Size
	// spareRests is how many needless entries the file may have, beyond one for each that is needed.
	spareRests = 1024
)

// restingFile grows at its end, so that one more rest costs the same however many there are.
type restingFile struct {
	fs      vfs.FS
	path    string
	sound   bool // the file is there, and ends with a whole entry
	entries int
}

// read returns no rests from a file that is damaged anywhere, since the bad entry may have ended one.
func (f *restingFile) read() (map[catalog.RecordingID]Rest, error) {
	data, err := vfs.ReadFile(f.fs, f.path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	data, known := bytes.CutPrefix(data, []byte(restingHeader))
	if !known {
		return map[catalog.RecordingID]Rest{}, nil
	}
	f.entries = len(data) / restSize
	rests := make(map[catalog.RecordingID]Rest, f.entries)
	for entry := range slices.Chunk(data[:f.entries*restSize], restSize) {
		id, rest, intact := decodeRest(entry)
		switch {
		case !intact:
			return map[catalog.RecordingID]Rest{}, nil
		case rest.Shape == 0:
			delete(rests, id)
		default:
			rests[id] = rest
		}
	}
	f.sound = len(data)%restSize == 0
	return rests, nil
}

// wantsReplacing reports whether a list of so many rests is better written afresh than appended to.
func (f *restingFile) wantsReplacing(rests int) bool {
	return !f.sound || f.entries > 2*rests+spareRests
}

func (f *restingFile) replace(entries []byte) error {
	f.sound = true
	f.entries = len(entries) / restSize
	return vfs.ReplaceFile(f.fs, f.path, slices.Concat([]byte(restingHeader), entries))
}

func (f *restingFile) append(entries []byte) error {
	file, err := f.fs.OpenFile(f.path, os.O_WRONLY)
	if err != nil {
		return err
	}
	end := int64(len(restingHeader) + f.entries*restSize)
	f.entries += len(entries) / restSize
	return errors.Join(file.WriteAll(end, entries), file.SyncData(), file.Close())
}

// sync makes sure of what a killed process has written, and may not have synced.
func (f *restingFile) sync() error {
	file, err := f.fs.OpenFile(f.path, os.O_WRONLY)
	if errors.Is(err, fs.ErrNotExist) {
		return f.fs.SyncDir(filepath.Dir(f.path))
	}
	if err != nil {
		return err
	}
	return errors.Join(file.SyncData(), file.Close(), f.fs.SyncDir(filepath.Dir(f.path)))
}

// remove must follow a failed write.
func (f *restingFile) remove() error {
	f.sound = false
	return errors.Join(f.fs.RemoveAll(f.path), f.fs.RemoveAll(f.path+".tmp"), f.fs.SyncDir(filepath.Dir(f.path)))
}

func appendRest(entries []byte, id catalog.RecordingID, rest Rest) []byte {
	begin := len(entries)
	entries = le.AppendUint64(entries, uint64(id))
	entries = le.AppendUint64(entries, uint64(rest.Shape))
	entries = le.AppendUint64(entries, uint64(rest.End))
	entries = le.AppendUint64(entries, uint64(rest.Bytes))
	entries = le.AppendUint64(entries, uint64(rest.FirstEnd))
	entries = le.AppendUint64(entries, uint64(rest.FirstNewest))
	return le.AppendUint32(entries, crc32.Checksum(entries[begin:], castagnoli))
}

func decodeRest(entry []byte) (id catalog.RecordingID, rest Rest, intact bool) {
	fields, checksum := entry[:restSize-crc32.Size], entry[restSize-crc32.Size:]
	rest = Rest{
		Shape:       Shape(le.Uint64(fields[8:])),
		End:         batch.Position(le.Uint64(fields[16:])),
		Bytes:       int64(le.Uint64(fields[24:])),
		FirstEnd:    batch.Position(le.Uint64(fields[32:])),
		FirstNewest: batch.Time(le.Uint64(fields[40:])),
	}
	return catalog.RecordingID(le.Uint64(fields)), rest, le.Uint32(checksum) == crc32.Checksum(fields, castagnoli)
}
