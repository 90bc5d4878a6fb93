package store

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/tapedeck/tapedeck/archive/batch"
)

// Unreadable is a stretch of a file that holds no sound batch.
type Unreadable struct {
	File         string
	Offset, Size int64
}

// ReadLoose visits the batches of a segment or a file that was set aside, or of all those in a folder. It needs no
// catalog, and so cannot tell which of them were committed. It goes on past damage, and returns what it left out.
func ReadLoose(path string, visit func(StoredBatch) error) (skipped []Unreadable, err error) {
	files, err := looseFiles(path)
	if err != nil {
		return nil, err
	}
	for _, file := range files {
		found, err := readLooseFile(file, visit)
		skipped = append(skipped, found...)
		if err != nil {
			return skipped, err
		}
	}
	return skipped, nil
}

// looseFiles is in order of name, which begins with a position.
func looseFiles(path string) (files []string, err error) {
	if info, err := os.Stat(path); err != nil || !info.IsDir() {
		return []string{path}, err
	}
	entries, err := os.ReadDir(path)
	if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		if slices.Contains([]string{segmentSuffix, keptSuffix, cutSuffix, lostSuffix}, filepath.Ext(entry.Name())) {
			files = append(files, filepath.Join(path, entry.Name()))
		}
	}
	if files == nil {
		return nil, fmt.Errorf("%s has no segment and nothing set aside; name the folder of one recording", path)
	}
	return files, nil
}

func readLooseFile(path string, visit func(StoredBatch) error) (skipped []Unreadable, err error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	in := bufio.NewReaderSize(file, readSize)
	for offset := int64(0); ; {
		found, size, err := nextLoose(in)
		last := len(skipped) - 1
		switch {
		case errors.Is(err, io.EOF):
			return skipped, nil
		case err != nil:
			return skipped, fmt.Errorf("%s, at offset %d: %w", path, offset, err)
		case found != nil:
			stored := StoredBatch{Batch: found, End: found.Header().End(), File: path, Offset: offset}
			if err := visit(stored); err != nil {
				return skipped, err
			}
		case last >= 0 && skipped[last].Offset+skipped[last].Size == offset:
			skipped[last].Size += size
		default:
			skipped = append(skipped, Unreadable{path, offset, size})
		}
		offset += size
	}
}

// nextLoose consumes size bytes. They are a sound batch unless found is nil.
func nextLoose(in *bufio.Reader) (found batch.Batch, size int64, err error) {
	front, err := in.Peek(batch.HeaderSize)
	if err != nil && (len(front) == 0 || !errors.Is(err, io.EOF)) {
		return nil, 0, err
	}
	header, err := batch.ReadHeader(front)
	if errors.Is(err, batch.ErrNewer) {
		return nil, 0, err
	} else if err != nil {
		_, err = in.Discard(1) // the next batch may begin at any byte
		return nil, 1, err
	}
	// This takes no more memory than the file has bytes, whatever the header says.
	data, err := io.ReadAll(io.LimitReader(in, int64(header.Size)))
	if err != nil {
		return nil, 0, err
	}
	if found, _, err = batch.Next(data); err != nil {
		found = nil
	}
	return found, int64(len(data)), nil
}
