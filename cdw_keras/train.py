"""The `train` command."""

import shlex

from cdw_keras._core import console


def main(argv: list[str] | None = None) -> int:
    parser = console.parser_for("train")
    parser.add_argument(
        "--data",
        metavar="PATH",
        action="append",
        help=f"{console.DATA_HELP}; with --materials, unlabelled photos or videos; may be "
        "repeated (default: synthetic scenes)",
    )
    console.add_materials(parser)
    parser.add_argument("--recipe", metavar="NAME_OR_FILE", help="a built-in name or a TOML file")
    parser.add_argument("--from", metavar="MODEL", dest="start", help="fine-tune a run, or belt")
    parser.add_argument("--teacher", metavar="RUN", help="distil its classifier into a small one")
    parser.add_argument("--out", metavar="RUN", help="a new run folder (default: runs/<data name>)")
    parser.add_argument(
        "--set",
        metavar="KEY=VALUE",
        action="append",
        default=[],
        help="change one setting, such as classifier.network=resnet50; may be repeated",
    )
    parser.add_argument(
        "--epochs", metavar="N", type=console.positive, help="epochs for each stage"
    )
    parser.add_argument("--seed", metavar="N", type=int, help="seed of the split and the training")
    parser.add_argument("--resume", action="store_true", help="continue an interrupted run")
    args = parser.parse_args(argv)

    from cdw_keras.artifacts.run import Run
    from cdw_keras.data.readers import sources_of
    from cdw_keras.masking.materials import described
    from cdw_keras.training.job import train
    from cdw_keras.training.recipe import parse_settings
    from cdw_keras.training.small import FOLDER

    options = {"segmenter.epochs": args.epochs, "classifier.epochs": args.epochs, "seed": args.seed}
    options |= {"start_from": args.start, "classifier.teacher": args.teacher}
    settings = {key: value for key, value in options.items() if value is not None}
    run = train(
        *(args.data, args.out, args.recipe, settings | parse_settings(args.set), args.resume),
        materials=described(args.materials, args.describe),
        examples=args.examples,
    )

    if not run.finished:  # Another machine is the chief, and holds the run.
        return 0
    print(f"Report: {run.folder / 'report.html'}")
    provenance = run.spec.provenance
    photos = str(run.folder / "data" / "test") if run.data == "data" else "PHOTOS"
    command = ["python", "-m", "cdw_keras.predict", "--model", str(run.folder), photos]
    print(f"Next: {shlex.join(command)} --out results")
    if Run.exists(small := run.folder / FOLDER):
        print(f"For a small device, give --model {shlex.quote(str(small))}")
    elif (
        run.spec.default_weights != "int8"
        and provenance.get("parameters", 0) > 5e6
        and run.data not in ("data", [])
    ):
        data = [part for place in sources_of(run.data) for part in ("--data", str(place))]
        command = ["python", "-m", "cdw_keras.train", *data, "--teacher", str(run.folder)]
        print(f"This model is large. For a small device: {shlex.join(command)}")
    if provenance["synthetic"]:
        print(
            "The data was synthetic, so these scores say nothing about real waste. For that, run:"
        )
        print("  python -m cdw_keras.train --data YOUR_LABELLED_PHOTOS")
    return 0


if __name__ == "__main__":
    console.run(main)
