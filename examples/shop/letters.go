package main

import (
	"context"
	"fmt"

	"github.com/hawser/hawser/jetstream"
)

func (s *shop) listLetters(ctx context.Context) error {
	for letter, err := range jetstream.Letters(ctx, s.js, "FAILED", "") {
		if err != nil {
			return err
		}
		fmt.Printf("%d\t%s\t%s\n", letter.LetterSequence, letter.Msg.Data, letter.Error)
	}
	return nil
}

func (s *shop) redrive(ctx context.Context) error {
	done, err := jetstream.Redrive(ctx, s.js, "FAILED", "")
	fmt.Println(done, "redriven")
	return err
}
