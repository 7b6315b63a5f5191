from gpudep.screening.one_by_one import OneByOne as Chained


def applies(study):
    return False
