// Checks evl's output with Go's own signed-note and tree code: main KEY CHECKPOINT PROOF...
//
// The proofs must be those of every record, in order, so that the whole tree can be built again.
package main

import (
	"encoding/base64"
	"fmt"
	"log"
	"os"
	"strconv"
	"strings"

	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func open(signed string, keys note.Verifiers) tlog.Tree {
	lines := strings.Split(must(note.Open([]byte(signed), keys)).Text, "\n")
	return tlog.Tree{N: must(strconv.ParseInt(lines[1], 10, 64)), Hash: must(tlog.ParseHash(lines[2]))}
}

func main() {
	keys := note.VerifierList(must(note.NewVerifier(os.Args[1])))
	latest := open(string(must(os.ReadFile(os.Args[2]))), keys)
	var stored []tlog.Hash
	reader := tlog.HashReaderFunc(func(indexes []int64) (hashes []tlog.Hash, _ error) {
		for _, index := range indexes {
			hashes = append(hashes, stored[index])
		}
		return
	})
	for _, file := range os.Args[3:] {
		head, signed, _ := strings.Cut(string(must(os.ReadFile(file))), "\n\n")
		lines, tree := strings.Split(head, "\n"), open(signed, keys)
		entry := must(base64.StdEncoding.DecodeString(strings.TrimPrefix(lines[1], "extra ")))
		index := must(strconv.ParseInt(strings.TrimPrefix(lines[2], "index "), 10, 64))
		var path tlog.RecordProof
		for _, line := range lines[3:] {
			path = append(path, must(tlog.ParseHash(line)))
		}
		if err := tlog.CheckRecord(path, tree.N, tree.Hash, index, tlog.RecordHash(entry)); err != nil {
			log.Fatal(file, ": ", err)
		}
		stored = append(stored, must(tlog.StoredHashes(index, entry, reader))...)
	}
	if must(tlog.TreeHash(latest.N, reader)) != latest.Hash {
		log.Fatal("the records give another root")
	}
	fmt.Println(latest.N, "records")
}
